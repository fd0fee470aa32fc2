//! Finding the rule that decides a call. Nobody is asked here, so `portico call --dry-run` uses it too.

use std::sync::Arc;

use portico_config::{Action, CallRule, Config};
use portico_protocol::{Call, Json, Target, printable};
use portico_rules::{ArgumentError, Arguments, differs_only_in_case};

const ARGUMENTS: &str = "arguments";
const MAX_SHOWN_CHARS: usize = 64;

/// What the rules make of a call.
#[derive(Debug)]
pub enum Verdict {
    /// None matches, so the call goes on.
    Unmatched,
    /// This is the first that matches.
    Matched(Arc<CallRule>),
    /// It cannot be told whether this one matches, for this reason, so the call is refused.
    Failed(Arc<CallRule>, Obstacle),
}

/// Why a rule cannot be applied to a call.
#[derive(Debug)]
pub struct Obstacle {
    /// A clause that quotes nothing of the arguments.
    pub clause: String,
    /// A sentence that names the member at fault, for the caller alone.
    pub quotation: Option<String>,
}

impl From<String> for Obstacle {
    fn from(clause: String) -> Self {
        Self { clause, quotation: None }
    }
}

impl From<ArgumentError> for Obstacle {
    fn from(error: ArgumentError) -> Self {
        let quotation =
            error.member().map(|name| format!("The member is \"{}\".", printable(name, MAX_SHOWN_CHARS)));
        Self { clause: format!("the arguments {error}"), quotation }
    }
}

impl Verdict {
    /// The rule that decides.
    pub fn rule(&self) -> Option<&Arc<CallRule>> {
        match self {
            Self::Unmatched => None,
            Self::Matched(rule) | Self::Failed(rule, _) => Some(rule),
        }
    }
}

/// The `rules` of a configuration, in order.
pub struct RuleBook {
    all: Vec<Arc<CallRule>>,
    /// Those that may be about each upstream, so that a call pays nothing for the rules of the others.
    by_upstream: foldhash::HashMap<String, Vec<Arc<CallRule>>>,
}

impl RuleBook {
    /// The rules of a configuration.
    pub fn new(config: &Config) -> Self {
        let about = |name: &str| config.rules.iter().filter(|rule| rule.is_about(name)).cloned().collect();
        let by_upstream =
            config.upstreams.iter().map(|upstream| (upstream.name.clone(), about(&upstream.name)));
        Self { all: config.rules.clone(), by_upstream: by_upstream.collect() }
    }

    /// Whether any rule is about this call's tool and its caller.
    pub fn has_rule_for(&self, call: &Call) -> bool {
        !self.all.is_empty()
            && ruled_tool(call).is_some_and(|tool| self.rules_for(call, tool).next().is_some())
    }

    fn rules_for<'a>(&'a self, call: &'a Call, tool: &'a Target) -> impl Iterator<Item = &'a Arc<CallRule>> {
        // A call may have resolved to an upstream that a reload has since removed.
        let rules = self.by_upstream.get(&*tool.upstream).unwrap_or(&self.all).iter();
        rules.filter(|rule| rule.covers_tool(&tool.upstream, &tool.name) && rule.covers_caller(&call.caller))
    }

    /// Tries the rules for a call in order.
    pub fn judge(&self, call: &Call) -> Verdict {
        let Some(tool) = ruled_tool(call) else { return Verdict::Unmatched };
        let mut rules = self.rules_for(call, tool).peekable();
        let Some(&first) = rules.peek() else { return Verdict::Unmatched };
        if first.when.is_none() && first.action == Action::Deny {
            return Verdict::Matched(Arc::clone(first));
        }
        // No rule after one without a condition is ever tried.
        let conditions: Vec<_> =
            self.rules_for(call, tool).map_while(|rule| Some(rule.when.as_ref()?.mentions())).collect();
        let read = |()| Ok(Arguments::read(arguments_of(call).text(), &conditions)?);
        let arguments = match refuse_other_sources(call).map_err(Obstacle::from).and_then(read) {
            Ok(arguments) => arguments,
            Err(why) => return Verdict::Failed(Arc::clone(first), why),
        };
        let decides = |rule: &Arc<CallRule>| match rule
            .when
            .as_ref()
            .map_or(Ok(true), |when| when.holds(&arguments, &call.caller, tool))
        {
            Ok(holds) => holds.then(|| Verdict::Matched(Arc::clone(rule))),
            Err(error) => Some(Verdict::Failed(Arc::clone(rule), error.to_string().into())),
        };
        rules.find_map(decides).unwrap_or(Verdict::Unmatched)
    }
}

/// The tool that a call is for, if it is an upstream's. One that `gate_call` wraps has been unwrapped by now.
fn ruled_tool(call: &Call) -> Option<&Target> {
    call.target.as_deref().ok().filter(|target| call.method.runs_tool() && !target.is_gateways())
}

/// A call's arguments, which are an empty object if it has none.
pub fn arguments_of(call: &Call) -> &Json {
    static NONE: Json = Json::EMPTY;
    call.params.get(ARGUMENTS).filter(|arguments| **arguments != Json::NULL).unwrap_or(&NONE)
}

/// Fails if the upstream could take an argument from anywhere but the object that the rules read.
fn refuse_other_sources(call: &Call) -> Result<(), String> {
    let names = || call.params.iter().map(|(name, _)| name);
    if names().filter(|name| *name == ARGUMENTS).count() > 1
        || names().any(|it| differs_only_in_case(it, ARGUMENTS))
    {
        return Err(format!("the request has \"{ARGUMENTS}\" twice, or in another case"));
    }
    // The headers that the tool's schema names have been compared with their arguments already.
    match call.param_headers.first() {
        Some((name, _)) => Err(format!("the header {name} stands for no argument of this tool")),
        None => Ok(()),
    }
}
