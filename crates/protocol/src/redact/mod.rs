//! Keeping secrets out of what the gateway says and passes on.
//!
//! ```
//! use portico_protocol::redact::Redactor;
//!
//! let redactor = Redactor::new(&["hunter2".into()], &[], &[], true)?;
//! assert_eq!(redactor.text("the password is hunter2"), "the password is ***");
//! # Ok::<(), portico_protocol::redact::RuleError>(())
//! ```

mod alphabet;
mod blobs;
mod bridge;
mod chosen;
mod finder;
mod index;
mod issued;
mod marker;
mod matcher;
mod recent;
mod rules;
mod spelling;
mod walk;

use std::{borrow::Cow, fmt, sync::Arc, time::Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use self::marker::{MARKER, MASK, holds_marker, is_marked};
use self::{
    chosen::ChosenSecrets,
    matcher::Matcher,
    rules::{Matchers, RedactRules},
    walk::Patterns,
};
use crate::{CallError, Caller, Event, Object, Outcome, RpcError, code, meta, translate};

/// A secret of this many characters is redacted in results, whatever it looks like.
pub const MIN_IN_RESULTS: usize = 12;
/// A secret of this many characters is redacted in results if it mixes three kinds of character.
const MIN_IF_MIXED: usize = 8;
/// A shorter named secret would match in nearly every result, and each would have to be decoded to look for its name.
const MIN_IF_NAMED: usize = 4;
/// Enough for one account's tokens and client secret, and the tokens from before, which calls in flight may still have.
const MAX_LEARNED: usize = 6;

/// Whether a secret is unlike enough to ordinary text for results to be altered over it.
pub fn is_distinctive(secret: &str) -> bool {
    // Names are joined with the punctuation that is left out here.
    let is_symbol = |c: char| c.is_ascii_punctuation() && !"-_./".contains(c);
    let kinds = [char::is_lowercase, char::is_uppercase, char::is_numeric, is_symbol];
    let length = secret.chars().count();
    length >= MIN_IN_RESULTS
        || length >= MIN_IF_MIXED && kinds.into_iter().filter(|kind| secret.contains(kind)).count() >= 3
}

/// Members that the protocol depends on, at the top of a result, a notification or a listed entry.
const PROTOCOL_MEMBERS: &[&str] = &[
    "requestState",
    "nextCursor",
    "resultType",
    "cacheScope",
    "progressToken",
    "elicitationId",
    "name",
    "uri",
    "uriTemplate",
];

/// A secret or a pattern that cannot be searched for. It has no source, since that could quote a secret.
#[derive(Debug, thiserror::Error)]
#[error("the secrets and patterns to redact are too many, or one is invalid")]
pub struct RuleError;

/// Replaces secrets with the [`MARKER`] in content and the [`MASK`] elsewhere. The default has none, and does nothing at no cost.
#[derive(Default)]
pub struct Redactor {
    shared: Arc<Shared>,
    /// The caller whose own secrets it also looks for.
    caller: Option<Caller>,
}

/// What a redactor has in common with its views for callers.
#[derive(Default)]
struct Shared {
    matchers: ArcSwap<Matchers>,
    /// What the matchers were built from. Only a change takes this lock.
    rules: Mutex<RedactRules>,
    chosen: ChosenSecrets,
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redactor")
    }
}

impl Redactor {
    /// `suspects` may be secrets, and are redacted in logs and errors only. `in_results` turns on redaction of content.
    pub fn new(
        secrets: &[String],
        suspects: &[String],
        patterns: &[String],
        in_results: bool,
    ) -> Result<Self, RuleError> {
        Self::with_named(secrets, suspects, patterns, in_results, std::iter::empty())
    }

    /// Like [`new`](Self::new), but content also loses each `named` secret where it follows its name, as in
    /// `DB_PASSWORD=sunshine`. That is all that can be done for one which is not [distinctive](is_distinctive).
    pub fn with_named<'a>(
        secrets: &[String],
        suspects: &[String],
        patterns: &[String],
        in_results: bool,
        named: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, RuleError> {
        let plain = named.filter(|(name, secret)| {
            !name.is_empty() && secret.len() >= MIN_IF_NAMED && !is_distinctive(secret)
        });
        let rules = RedactRules {
            secrets: secrets.into(),
            suspects: suspects.into(),
            patterns: patterns.into(),
            in_results,
            named: plain.map(|(name, secret)| (name.to_owned(), secret.to_owned())).collect(),
            ..RedactRules::default()
        };
        let matchers = ArcSwap::from_pointee(rules.build()?);
        let shared = Shared { matchers, rules: Mutex::new(rules), chosen: ChosenSecrets::default() };
        Ok(Self { shared: Arc::new(shared), caller: None })
    }

    /// A view of this redactor for what belongs to one caller, which also loses the secrets that they have chosen.
    pub fn for_caller(&self, caller: &Caller) -> Self {
        Self { shared: Arc::clone(&self.shared), caller: Some(caller.clone()) }
    }

    /// Takes over the rules of `other`, for everyone who shares this redactor. The secrets that it has learned stay.
    pub fn replace(&self, other: Self) {
        let configured = std::mem::take(&mut *other.shared.rules.lock());
        let mut rules = self.shared.rules.lock();
        let learned = std::mem::take(&mut rules.learned);
        *rules = RedactRules { learned, issued: rules.issued.take(), ..configured };
        self.shared
            .matchers
            .store(rules.build().map_or_else(|_| other.shared.matchers.load_full(), Arc::new));
    }

    /// Also looks for secrets that an upstream was given at run time: the latest few of each upstream.
    /// With none, it only stops being idle, so that a call which is under way when they come is covered.
    pub fn learn<'a>(&self, upstream: &str, secrets: impl IntoIterator<Item = &'a str>) {
        let mut rules = self.shared.rules.lock();
        if rules.learn(upstream, secrets) {
            self.rebuild(&rules);
        }
    }

    /// Also looks, for everybody, for the latest few tokens that an issuer has given to one `account` of a caller.
    /// It takes no longer with thousands of accounts than with one.
    pub fn learn_tokens<'a>(&self, account: &str, tokens: impl IntoIterator<Item = &'a str>) {
        let mut rules = self.shared.rules.lock();
        let is_first = rules.issued.is_none();
        rules.issued.get_or_insert_default().learn(account, tokens);
        if is_first {
            self.rebuild(&rules);
        }
    }

    /// Also looks for secrets that a caller has chosen, but only in the view [for that caller](Self::for_caller).
    pub fn learn_chosen<'a>(&self, caller: &str, secrets: impl IntoIterator<Item = &'a str>) {
        self.shared.chosen.learn(caller, secrets);
    }

    /// Forgets callers' tokens and chosen secrets, unless they have been learned again since `time`.
    pub fn forget_learned_before(&self, time: Instant) {
        self.shared.rules.lock().issued.iter().for_each(|issued| issued.keep_since(time));
        self.shared.chosen.keep_since(time);
    }

    fn rebuild(&self, rules: &RedactRules) {
        if let Ok(matchers) = rules.build() {
            self.shared.matchers.store(Arc::new(matchers));
        }
    }

    /// Whether there is nothing to look for, nor about to be.
    pub fn is_idle(&self) -> bool {
        let matchers = self.shared.matchers.load();
        matchers.free_text.is_none() && !matchers.is_learning
    }

    /// Whether content is searched for anything, so that a client may have been sent the [`MARKER`].
    pub fn marks_content(&self) -> bool {
        self.with_content_matchers(|_| true)
    }

    /// Whether the operator has given it patterns, which can take hundreds of times longer to look for than secrets.
    pub fn has_patterns(&self) -> bool {
        self.shared.matchers.load().free_text.as_ref().is_some_and(Matcher::has_patterns)
    }

    fn chosen(&self) -> Option<Arc<Matchers>> {
        self.shared.chosen.matchers(self.caller.as_ref()?.name())
    }

    /// Gives `apply` each matcher for free text. The caller's own comes last, or a secret that they chose to be a
    /// part of another secret would break that up, and let the rest of it through.
    fn with_text_matchers(&self, apply: impl FnMut(&Matcher)) {
        let chosen = self.chosen();
        let own = chosen.iter().flat_map(|own| &own.free_text);
        self.shared.matchers.load().free_text.iter().chain(own).for_each(apply);
    }

    /// Gives `apply` each matcher for content in the same order, and returns whether it was true of any.
    fn with_content_matchers(&self, mut apply: impl FnMut(&Matcher) -> bool) -> bool {
        let matchers = self.shared.matchers.load();
        let chosen = self.chosen().filter(|_| matchers.in_results);
        let own = chosen.iter().flat_map(|own| &own.content);
        matchers.content.iter().chain(own).fold(false, |found, matcher| apply(matcher) | found)
    }

    /// Redacts free text.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        self.with_text_matchers(|matcher| {
            if let Some(redacted) = matcher.replace(&text, true) {
                text = Cow::Owned(redacted);
            }
        });
        text
    }

    /// Redacts a result, the parameters of a notification or question, or a listed entry. Returns whether
    /// it found anything.
    pub fn content(&self, object: &mut Object) -> bool {
        self.with_content_matchers(|matcher| {
            let is_in_blob = blobs::redact(object, matcher);
            let is_in_text = walk::redact_members(object, matcher, |key, value| match key {
                _ if PROTOCOL_MEMBERS.contains(&key) => None,
                "_meta" => bridge::redact(value, matcher),
                "inputSchema" | "outputSchema" | "requestedSchema" | "icons" | "mimeType" | "mode"
                | "level" => walk::redact(value, matcher, Patterns::Nowhere),
                "structuredContent" | "data" => walk::redact(value, matcher, Patterns::Everywhere),
                _ => walk::redact(value, matcher, Patterns::OutsideProtocol),
            });
            is_in_blob || is_in_text
        })
    }

    /// Redacts a name or a URI that clients are sent, or returns `None` if it holds no secret. Patterns leave it alone.
    pub fn identifier(&self, text: &str) -> Option<String> {
        let mut redacted = None::<String>;
        self.with_content_matchers(|matcher| {
            redacted = matcher.replace(redacted.as_deref().unwrap_or(text), false).or(redacted.take());
            redacted.is_some()
        });
        redacted
    }

    /// Redacts how a call has ended. A result that has lost anything says so.
    pub fn outcome(&self, outcome: Outcome) -> Outcome {
        let mut result = outcome.map_err(|error| self.error(error))?;
        if self.would_alter_bridge_action(&result) {
            let cause = "The tool put one of the gateway's secrets in a command or a watch for the bridge, so its result is withheld";
            return Err(CallError::Upstream(RpcError::new(code::INTERNAL_ERROR, cause)));
        }
        if self.content(&mut result) {
            translate::set_meta(&mut result, meta::REDACTED, true);
        }
        Ok(result)
    }

    /// Redacts a notification, a question or an outcome.
    pub fn event(&self, event: &mut Event) {
        match event {
            Event::Progress(params) | Event::Log(params) | Event::Other(_, params) => {
                _ = self.content(params)
            }
            Event::Task(report) => _ = self.content(&mut report.state),
            Event::Question(question) if self.marks_content() => {
                self.content(&mut question.params);
                question.filter = marker::withhold_if_marked;
            }
            Event::Done(outcome) => *outcome = self.outcome(std::mem::replace(outcome, Ok(Object::new()))),
            Event::Question(_) | Event::Relayed(_) => {}
        }
    }

    /// Whether redacting this result would change a command or a watch that the bridge is to carry out.
    fn would_alter_bridge_action(&self, result: &Object) -> bool {
        let Some(meta) = result.get("_meta") else { return false };
        self.with_content_matchers(|matcher| bridge::action_has_secret(meta, matcher))
    }

    /// Redacts every string of an object as free text.
    pub fn everything(&self, object: &mut Object) {
        self.with_text_matchers(|matcher| {
            blobs::redact(object, matcher);
            walk::redact_members(object, matcher, |_, value| {
                walk::redact(value, matcher, Patterns::Everywhere)
            });
        });
    }

    /// Redacts an error for its client. One that quotes only the request stays, or it would confirm guesses.
    pub fn error(&self, error: CallError) -> CallError {
        match error {
            CallError::Upstream(error) => {
                let mut members = error.members().clone();
                self.everything(&mut members);
                CallError::Upstream(RpcError::from_members(members).with_code(error.code()))
            }
            CallError::Failed(mut failure) => {
                failure.detail = self.text(&failure.detail).into_owned();
                // The source may quote a secret, and its text cannot be changed.
                failure.source = None;
                failure.into()
            }
            CallError::Invalid(_)
            | CallError::Unknown(_)
            | CallError::Limited(_)
            | CallError::Refused(_)
            | CallError::Cancelled => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::{Json, printable};

    const KEY: &str = "sk-live/0123\"456789";

    fn redactor(secrets: &[&str], patterns: &[&str]) -> Redactor {
        let owned = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
        Redactor::new(&owned(secrets), &owned(&["/home/ada/projects/gateway"]), &owned(patterns), true)
            .unwrap()
    }

    /// The redacted text, with each marker shortened to `***`.
    fn content(redactor: &Redactor, text: &str) -> String {
        let mut object = Json::parse(text).unwrap().object().unwrap();
        let found = redactor.content(&mut object);
        let after = object.to_json().text().to_owned();
        assert_eq!(found, after.contains(MARKER));
        assert!(!after.contains(MASK));
        after.replace(MARKER, "***")
    }

    #[test]
    fn short_secrets_and_suspects_leave_logs_but_not_results() {
        let redactor = redactor(&["hunter2", "pw"], &[]);
        let text = "hunter2 pw upward /home/ada/projects/gateway";
        assert_eq!(redactor.text(text), "*** *** upward ***");
        let result = json!({"content": [{"type": "text", "text": text}]}).to_string();
        assert_eq!(content(&redactor, &result), result);
    }

    #[test]
    fn a_short_password_that_is_unlike_any_word_leaves_results_too() {
        let redactor = redactor(&["xK9#mP2v", "postgres", "my-app-1"], &[]);
        let redacted = content(&redactor, r#"{"text":"xK9#mP2v postgres my-app-1"}"#);
        assert_eq!(redacted, r#"{"text":"*** postgres my-app-1"}"#);
    }

    #[test]
    fn no_part_of_overlapping_or_cut_secrets_survives() {
        let redactor =
            redactor(&["first-secret-abc", "abc-second-secret", "line one of a key\nline two of a key"], &[]);
        assert_eq!(redactor.text("<first-secret-abc-second-secret>"), "<***>");
        assert_eq!(redactor.text(&printable("key: first-secret-abc", 14).to_string()), "key: …");
        assert_eq!(redactor.text("stderr: line two of a key"), "stderr: ***");
    }

    #[test]
    fn a_secret_is_found_in_json_within_text_and_in_a_url() {
        let inner = json!({"key": KEY}).to_string();
        let texts = [inner.replace('/', "\\/"), inner, "https://x/?k=sk-live%2F0123%22456789".into()];
        let after: Value = serde_json::from_str(&content(
            &redactor(&[KEY], &[]),
            &json!({"structuredContent": texts}).to_string(),
        ))
        .unwrap();
        assert_eq!(
            after["structuredContent"],
            json!([r#"{"key":"***"}"#, r#"{"key":"***"}"#, "https://x/?k=***"])
        );
    }

    #[test]
    fn a_secret_is_found_in_json_within_json_within_text() {
        let nested = |key: &str| json!({"text": json!([json!([key]).to_string()]).to_string()}).to_string();
        let secret = r#"sk-"live"-0123456789"#;
        assert_eq!(content(&redactor(&[secret], &[]), &nested(secret)), nested("***"));
    }

    #[test]
    fn binary_data_protocol_fields_and_other_bytes_are_untouched() {
        let before = r#"{"content":[{"data":"AKIA1234","type":"image"},{"type":"resource","resource":{"uri":"a:b","blob":"AKIA1234"}},
            {"type":"text","text":"AKIA1234 \ud800"}],"requestState":"AKIA1234","structuredContent":{"data":"AKIA1234","n":0.60,"s":"\u0041"}}"#;
        let after = content(&redactor(&[], &["AKIA[0-9]+", "^text$"]), before);
        let expected = before
            .replace('\n', " ")
            .replace(r#""AKIA1234 \ud800""#, "\"*** \u{fffd}\u{fffd}\u{fffd}\"")
            .replace(r#""AKIA1234","n""#, r#""***","n""#);
        assert_eq!(after, expected);
    }

    #[test]
    fn a_secret_is_found_in_a_members_name_at_every_level() {
        let redactor = redactor(&[KEY], &[]);
        let named =
            |name: &str| json!({name: 1, "_meta": {name: 2, "gateway/events": {name: 3}}}).to_string();
        assert_eq!(content(&redactor, &named(KEY)), named("***"));
        let mut error = Json::parse(&named(KEY)).unwrap().object().unwrap();
        redactor.everything(&mut error);
        assert_eq!(error.to_json().text(), named("***"));
    }

    #[test]
    fn with_results_off_only_errors_and_logs_are_redacted() {
        let redactor = Redactor::new(&[KEY.into()], &[], &[], false).unwrap();
        assert!(!redactor.content(&mut Object::new().with("text", KEY)));
        let error = CallError::Upstream(RpcError::new(7, KEY).with_data(Object::new().with("key", KEY)));
        let CallError::Upstream(error) = redactor.error(error) else { panic!("the blame changed") };
        assert_eq!(error.members().to_json().text(), r#"{"code":7,"message":"***","data":{"key":"***"}}"#);
    }

    #[test]
    fn the_latest_secrets_that_it_has_learned_outlast_a_reload() {
        let learning = Redactor::default();
        let token = |number| format!("access-token-{number:03}");
        learning.learn("up", []);
        assert!(!learning.is_idle());
        learning.learn("other", ["another-upstream"]);
        (0..100).for_each(|number| learning.learn("up", ["lasting-refresh-token", &token(number)]));
        learning.replace(redactor(&["hunter2"], &[]));
        let text = format!(
            "hunter2 another-upstream lasting-refresh-token {} {} {}",
            token(99),
            token(98),
            token(0)
        );
        assert_eq!(learning.text(&text), "*** *** *** *** *** access-token-000");
        assert_eq!(content(&learning, r#"{"text":"access-token-099"}"#), r#"{"text":"***"}"#);
    }

    #[test]
    fn the_tokens_of_thousands_are_found_in_every_spelling_until_they_are_forgotten() {
        let learning = redactor(&[], &[]);
        let token = |person: u32, number: u32| format!("token/{person:04}+{number:04}=");
        (0..3000).for_each(|person| learning.learn_tokens(&person.to_string(), [token(person, 0).as_str()]));
        (1..100).for_each(|number| learning.learn_tokens("7", [token(7, number).as_str()]));
        learning.replace(redactor(&["hunter2"], &[]));
        let text = [token(0, 0), token(2999, 0), token(7, 99), token(7, 98), token(7, 0)].join(" ");
        assert_eq!(learning.text(&text), "*** *** *** *** token/0007+0000=");
        for spelt in [r"token\/0001+0000=", r"\u0074oken/0001+0000=", "token%2F0001%2B0000%3D"] {
            assert_eq!(content(&learning, &format!(r#"{{"text":"<{spelt}>"}}"#)), r#"{"text":"<***>"}"#);
        }
        let blob = r#"{"content":[{"uri":"a:b","blob":"dG9rZW4vMDAwMSswMDAwPQ=="}]}"#;
        assert!(learning.content(&mut Json::parse(blob).unwrap().object().unwrap()));

        learning.forget_learned_before(Instant::now() + std::time::Duration::from_secs(1));
        assert_eq!(learning.text(&text), text);
    }

    #[test]
    fn a_chosen_secret_is_redacted_for_its_caller_alone_and_hides_no_other_secret() {
        let common = redactor(&["the-operators-long-secret"], &[]);
        let [ada, bob] = ["ada", "bob"].map(|name| common.for_caller(&Caller::new(name)));
        common.learn_chosen("ada", ["permission denied", "operators-long"]);
        let text = "permission denied: the-operators-long-secret";
        let result = json!({"text": text}).to_string();
        assert_eq!(ada.text(text), "***: ***");
        assert_eq!(content(&ada, &result), r#"{"text":"***: ***"}"#);
        for other in [&common, &bob] {
            assert_eq!(other.text(text), "permission denied: ***");
            assert_eq!(content(other, &result), r#"{"text":"permission denied: ***"}"#);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_secret_is_found_however_json_escapes_it(
            secret in "[A-Z][A-Z/\"\\\\é😀]{12,20}[A-Z]", around in "[a-z {}\\[\\]:,\"\\\\]{0,12}", escapes: u32,
            is_alone: bool,
        ) {
            // One escape alone has no other to give it away.
            let escapes = if is_alone { 1 << (escapes % 14) } else { escapes };
            let spelt: String = secret.chars().enumerate().map(|(position, letter)| match escapes >> position & 1 {
                1 if letter == '/' => "\\/".to_owned(),
                1 => letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
                _ => { let quoted = json!(letter).to_string(); quoted[1..quoted.len() - 1].to_owned() }
            }).collect();
            let padding = json!(around).to_string();
            let padding = &padding[1..padding.len() - 1];
            let before = format!(r#"{{"structuredContent":{{"{spelt}":["{padding} {spelt} {padding}"]}}}}"#);
            let after: Value = serde_json::from_str(&content(&redactor(&[&secret], &[]), &before)).unwrap();
            prop_assert_eq!(&after["structuredContent"], &json!({"***": [format!("{around} *** {around}")]}));
        }
    }
}
