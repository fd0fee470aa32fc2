//! `portico call --dry-run`: what the policy and the rules would make of a call, which is not sent.

use std::fmt::{self, Display};

use anyhow::{Context, bail};
use portico_config::{Access, Action, Config, Login, Sources};
use portico_middleware::rules::{RuleBook, Verdict};
use portico_oauth::token::Claims;
use portico_protocol::{Call, CallError, Caller, CallerDetails, Era, Json, Method, Object, RequestId, Via};
use portico_upstream::{candidates, resolve};
use serde::Serialize;

use super::{Source, advice, object};
use crate::{
    one_shot::{OneShotGateway, failed_starts},
    output, render,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Call nothing and ask nobody, but show which rule decides
    #[arg(long)]
    pub dry_run: bool,
    /// With --dry-run, judge the call as this entry of `clients`, or this user of `login`
    #[arg(long = "as", value_name = "NAME", requires = "dry_run")]
    caller: Option<String>,
    /// With --as, the claims of that caller's token as a JSON object; `email` is its address
    #[arg(long, value_name = "JSON", requires = "caller", value_parser = object)]
    claims: Option<Json>,
}

#[derive(Serialize)]
struct Report {
    caller: String,
    tool: String,
    rule: Option<String>,
    /// The rule's action, or `allow` if there is none. It is `forbidden` or `failed` if no action is reached.
    decision: &'static str,
    explanation: String,
}

pub fn run(
    options: Arguments,
    source: Source,
    tool: &str,
    arguments: Json,
    json: bool,
) -> anyhow::Result<()> {
    let sources = source.sources()?;
    // Only a config that could serve has its users, but entries are known without the variables that serving needs.
    let loaded = portico_config::load(&sources)
        .or_else(|_| portico_config::load(&Sources { serves: false, ..sources }))?;
    let config = loaded.config;
    let caller = match &options.caller {
        Some(name) => caller_named(&config.access, name, options.claims.as_ref())?,
        None => Caller::anonymous(),
    };
    let gateway = OneShotGateway::new(Config { upstreams: candidates(&config, tool), ..config })?;
    let (call, statuses, tools) = gateway.run("Looking up the tool", async |stacks| {
        let statuses = gateway.first_starts(stacks).await;
        let lookup = stacks.catalogs.lookup(&caller, None, Era::Legacy);
        let mut params = Object::new().with("name", tool).with("arguments", arguments);
        let resolved = resolve(&lookup, Method::CallTool, &mut params).await;
        let id = RequestId::generate();
        let call = Call::new(
            Method::CallTool,
            resolved.target,
            caller.clone(),
            lookup.into_view(),
            Via::Command,
            id,
        );
        (Call { params, forbidden: resolved.forbidden, ..call }, statuses, stacks.catalogs.inventory(&caller))
    })?;
    let target = match (&call.target, &call.forbidden) {
        (Ok(target), _) | (_, Some(target)) => target,
        (Err(CallError::Unknown(error)), None) => {
            failed_starts(&statuses).iter().for_each(output::warn);
            bail!(gateway.shown(&format!("{}; {}", error.message(), advice(tool, &tools))));
        }
        (Err(error), None) => bail!(gateway.shown(&error.to_string())),
    };
    let verdict = RuleBook::new(&gateway.config).judge(&call);
    let (decision, explanation) = explain(&call, &verdict);
    let report = Report {
        caller: gateway.shown(caller.name()),
        tool: gateway.shown(&format!("{}/{}", target.upstream, target.name)),
        rule: verdict.rule().map(|rule| rule.name.clone()),
        decision,
        explanation: gateway.shown(&explanation),
    };
    render::print_report(&report, json)
}

fn caller_named(access: &Access, name: &str, claims: Option<&Json>) -> anyhow::Result<Caller> {
    let user = access.login().and_then(|login| {
        login.user(name).or_else(|| {
            login.user(&[Login::USER, name].concat()).filter(|_| !access.policies.contains_key(name))
        })
    });
    let given = claims.and_then(Json::read).map(Claims);
    let (caller, claims) = match user {
        Some(user) => {
            let claims = given.unwrap_or_else(|| Claims::of_user(user));
            let entry = claims
                .entry(&access.claim_rules)
                .context("that user's claims match no entry in `clients`")?;
            (Caller::with_entry(&[Login::USER, &user.name].concat(), entry.as_deref()), claims)
        }
        None if access.policies.contains_key(name) => {
            (Caller::with_entry(name, Some(name)), given.unwrap_or_default())
        }
        None if access.tokens.iter().any(|token| token.caller == name) => {
            (Caller::new(name), Claims::default())
        }
        None => {
            let entries = Vec::from_iter(access.policies.keys().map(String::as_str)).join(", ");
            bail!(
                "`{}` is no user, and no entry of `clients`; the entries are: {entries}",
                output::inert(name)
            );
        }
    };
    let email = claims.identifier("email").map(String::from);
    Ok(caller.with_details(CallerDetails {
        email,
        claims: claims.0.into_iter().collect(),
        ..CallerDetails::default()
    }))
}

fn explain(call: &Call, verdict: &Verdict) -> (&'static str, String) {
    let rule = match verdict {
        _ if call.forbidden.is_some() => {
            return (
                "forbidden",
                "The caller's policy forbids the tool, so it would be told that there is none.".into(),
            );
        }
        Verdict::Unmatched => return ("allow", "No rule matches, so the call would go on.".into()),
        Verdict::Failed(_, why) => {
            let text = format!("The rule cannot be applied, so the call would be refused: {}.", why.clause);
            return ("failed", why.quotation.iter().fold(text, |text, quotation| text + " " + quotation));
        }
        Verdict::Matched(rule) => rule,
    };
    let explanation = match rule.action {
        Action::Allow => "The call would go on.".into(),
        Action::Deny => "The call would be refused.".into(),
        Action::Confirm => "The caller's own person would be asked first.".into(),
        Action::Approve => {
            let approvers =
                String::from_iter(rule.approvers.iter().map(|entry| format!(", or someone of `{entry}`")));
            format!("Another person would be asked first: the admin{approvers}.")
        }
        Action::Webhook => "The rule's service would be asked first.".into(),
    };
    (rule.action.name(), rule.message.iter().fold(explanation, |text, message| text + " " + message))
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { caller, tool, rule, decision, explanation } = self;
        let rule = rule.as_deref().unwrap_or("-");
        write!(
            f,
            "Caller:   {caller}\nTool:     {tool}\nRule:     {rule}\nDecision: {decision}\n\n{explanation}"
        )
    }
}
