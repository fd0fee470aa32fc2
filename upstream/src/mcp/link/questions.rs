//! A legacy upstream's requests to the client: passing each to the right caller, and sending the answer back.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use portico_protocol::{Caller, Event, Id, Message, Object, Question, QuestionKind};
use portico_runtime::Quota;
use portico_telemetry::Incident;

use super::{Link, inbound::UNCERTAIN_CALLER, pending::Attribution};

/// One caller can take three quarters of a quota, which is 1,024 of these.
const MAX_OPEN: usize = 1365;
const MAX_HELD: usize = 8;

/// The questions on one link that have no answer yet.
pub struct Questions {
    quota: Arc<Quota>,
    /// The means to withdraw each question, by the id that the upstream gave it.
    open: Mutex<HashMap<Id, AbortHandle>>,
    /// The questions that came before anyone could be asked. They wait for the owner's next call.
    held: Mutex<Vec<Question>>,
}

impl Questions {
    pub(super) fn new() -> Self {
        Self { quota: Quota::new("questions", MAX_OPEN), open: Mutex::default(), held: Mutex::default() }
    }

    /// Keeps a question that no stream has taken, or says why it is refused. Servers ask for roots as they start, when
    /// a modern client has no way to be asked yet.
    pub fn hold(&self, question: Question) -> Result<(), &'static str> {
        let mut held = self.held.lock();
        if question.kind != QuestionKind::Roots || held.len() == MAX_HELD {
            return Err("its client has no stream open");
        }
        held.push(question);
        Ok(())
    }

    pub fn take_held(&self) -> Vec<Question> {
        std::mem::take(&mut self.held.lock())
    }

    /// Whether any question is with a client.
    pub fn awaits_answers(&self) -> bool {
        let held = self.held.lock().len();
        self.open.lock().len() > held
    }

    pub(super) fn withdraw(&self, id: &Id) {
        self.open.lock().remove(id).inspect(|question| question.abort());
    }

    pub(super) fn withdraw_all(&self) {
        self.open.lock().drain().for_each(|(_, question)| question.abort());
        self.held.lock().clear();
    }
}

/// Takes a question from the upstream. `within` is the request in whose HTTP exchange it came, if any.
pub fn receive(link: &Arc<Link>, id: Id, kind: QuestionKind, params: Object, within: Option<u64>) {
    let report =
        |detail: &str| Incident::ServerRequestDropped.report(&link.context.upstream, kind.method(), detail);
    let attribution = link.pending.lock().attribute_question(within);
    let caller = match &attribution {
        Attribution::Call(call) => link.pending.lock().caller(*call).cloned(),
        Attribution::Caller(caller) => Some(caller.clone()),
        Attribution::Nobody | Attribution::Uncertain => None,
    };
    let mut charge = link.questions.quota.open();
    // A question that is for nobody is about to be refused, so it does not matter who is charged.
    if !charge.grow(&caller.unwrap_or_else(Caller::anonymous), 1) {
        report("it has too many questions open");
        return link.send_detached(&Message::response(id, kind.refusal()));
    }
    let (question, answered) = Question::new(kind, params);
    let (answered, withdrawal) = abortable(answered);
    link.questions.open.lock().insert(id.clone(), withdrawal);
    let call = pass_on(link, question, attribution).unwrap_or_else(|why| {
        report(&format!("refused: {why}"));
        None
    });
    let link = Arc::clone(link);
    tokio::spawn(async move {
        let answer = answered.await;
        drop(charge);
        let outcome = match &answer {
            Ok(Ok(_)) => "answered",
            Ok(Err(_)) => "refused",
            Err(_) => "withdrawn",
        };
        tracing::debug!(upstream = %link.context.upstream, rpc_id = call, outcome, "a question is settled");
        if let Some(call) = call {
            link.pending.lock().question_settled(call);
        }
        if let Ok(answer) = answer {
            if let Some(observer) =
                link.context.observer.upgrade().filter(|_| answer.is_ok() && link.has_owner())
            {
                observer.before_answer().await;
            }
            link.questions.open.lock().remove(&id);
            link.send_detached(&Message::response(id, answer));
        }
    });
}

/// Sends a question towards its client, and returns the call that it travels with, if any. On an error the question
/// has been dropped, which refuses it.
fn pass_on(link: &Link, question: Question, attribution: Attribution) -> Result<Option<u64>, &'static str> {
    if !link.context.offer.contains(question.needs()) {
        return Err("it was not offered this capability; see `client_capabilities`");
    }
    match attribution {
        // The call itself refuses what its client cannot answer, since its error depends on that.
        Attribution::Call(call) => {
            link.pending.lock().deliver(call, Event::Question(question));
            Ok(Some(call))
        }
        Attribution::Caller(caller) if link.has_owner() => {
            let observer = link.context.observer.upgrade();
            let returned = observer.and_then(|observer| observer.offer(&caller, Event::Question(question)));
            let Some(Event::Question(question)) = returned else { return Ok(None) };
            link.questions.hold(question).map(|()| None)
        }
        Attribution::Caller(_) | Attribution::Nobody => {
            Err("it asked outside any call; set `instance: per_caller`")
        }
        Attribution::Uncertain => Err(UNCERTAIN_CALLER),
    }
}
