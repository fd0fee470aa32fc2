use futures_util::future::join_all;
use portico_protocol::{Caller, Json, Via};
use portico_store::Store;
use tempfile::TempDir;

use super::*;

fn open(folder: &TempDir) -> Approvals {
    Approvals::new(Store::local(folder.path(), None))
}

fn call(caller: &str, kind: Kind, arguments: &str) -> ProposedCall {
    ProposedCall::example(&Caller::new(caller), kind, Json::parse(arguments).unwrap())
}

async fn ask(approvals: &Approvals, call: &ProposedCall) -> String {
    match approvals.present(call).await.unwrap().0 {
        Standing::Asked(request) => request.id,
        other => panic!("{other:?}"),
    }
}

async fn is_granted(approvals: &Approvals, call: &ProposedCall) -> bool {
    matches!(approvals.present(call).await.unwrap().0, Standing::Granted(_))
}

#[tokio::test]
async fn a_yes_is_for_that_caller_tool_rule_and_arguments_however_they_are_written() {
    let folder = TempDir::new().unwrap();
    let approvals = open(&folder);
    let asked = call("ada", Kind::Approval, r#"{"a": 9007199254740993, "b": "é"}"#);
    approvals.answer(&ask(&approvals, &asked).await, &Answerer::Operator, true, &[]).await.unwrap();
    for other in [
        call("ada", Kind::Approval, r#"{"a": 9007199254740992, "b": "é"}"#),
        ProposedCall { caller: Caller::new("bob"), ..asked.clone() },
        ProposedCall { tool: "delete".into(), ..asked.clone() },
        ProposedCall { upstream: "other".into(), ..asked.clone() },
        ProposedCall { rule: "other".into(), ..asked.clone() },
        ProposedCall { kind: Kind::Confirmation, ..asked.clone() },
    ] {
        ask(&approvals, &other).await;
    }
    assert!(
        is_granted(&approvals, &call("ada", Kind::Approval, r#"{"b":"\u00e9","a":9007199254740993}"#)).await
    );
}

#[tokio::test]
async fn of_many_calls_at_once_one_leaves_a_request_and_one_takes_its_yes() {
    let folder = TempDir::new().unwrap();
    let processes = [(); 8].map(|()| open(&folder));
    let call = call("ada", Kind::Approval, "{}");
    join_all(processes.iter().map(|approvals| is_granted(approvals, &call))).await;
    let [request] = &processes[0].list(&Answerer::Operator, &[]).await.unwrap()[..] else {
        panic!("not one")
    };
    processes[0].answer(&request.id, &Answerer::Operator, true, &[]).await.unwrap();
    let outcomes = join_all(processes.iter().map(|approvals| is_granted(approvals, &call))).await;
    assert_eq!(outcomes.into_iter().filter(|is_granted| *is_granted).count(), 1);
}

#[tokio::test]
async fn a_caller_has_twenty_requests_and_declining_one_makes_room() {
    let folder = TempDir::new().unwrap();
    let approvals = open(&folder);
    let numbered = |caller, number| call(caller, Kind::Confirmation, &format!(r#"{{"n":{number}}}"#));
    let mut ids = Vec::new();
    for number in 0..20 {
        ids.push(ask(&approvals, &numbered("ada", number)).await);
    }
    assert!(matches!(approvals.present(&numbered("ada", 20)).await, Err(ApprovalError::TooMany)));
    assert!(matches!(approvals.present(&numbered("ada", 0)).await, Ok((Standing::Waiting(_), _))));
    ask(&approvals, &numbered("bob", 20)).await;

    approvals.answer(&ids[0], &Answerer::Caller(&Caller::new("ada")), false, &[]).await.unwrap();
    ask(&approvals, &numbered("ada", 20)).await;
    assert_eq!(approvals.forget("ada").await.unwrap(), 20);
    assert_eq!(approvals.list(&Answerer::Operator, &[]).await.unwrap().len(), 1);
}

#[tokio::test]
async fn only_its_own_person_confirms_a_call_and_only_another_approves_it() {
    let folder = TempDir::new().unwrap();
    let approvals = open(&folder);
    let [ada, bob] = ["ada", "bob"].map(Caller::new);
    let people =
        [Answerer::Caller(&ada), Answerer::Caller(&bob), Answerer::Admin("root"), Answerer::Operator];
    for (kind, caller, via, expected) in [
        (Kind::Confirmation, "ada", Via::Mcp, [true, false, false, false]),
        (Kind::Confirmation, "anonymous", Via::Stdio, [false, false, false, true]),
        (Kind::Confirmation, "anonymous", Via::Command, [false, false, false, true]),
        (Kind::Confirmation, "admin:root", Via::Admin, [false, false, true, false]),
        (Kind::Approval, "ada", Via::Mcp, [false, false, true, true]),
        (Kind::Approval, "anonymous", Via::Command, [false, false, true, false]),
        (Kind::Approval, "anonymous", Via::Stdio, [false, false, true, false]),
        (Kind::Approval, "admin:root", Via::Admin, [false, false, false, true]),
    ] {
        let call = ProposedCall { via, ..call(caller, kind, "{}") };
        for (person, may_grant) in people.iter().zip(expected) {
            let id = ask(&approvals, &call).await;
            let answered = approvals.answer(&id, person, true, &[]).await;
            assert_eq!(answered.is_ok(), may_grant, "{kind:?} of {caller} by {}", person.name());
            assert_eq!(is_granted(&approvals, &call).await, may_grant);
            approvals.forget(caller).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_no_takes_back_an_unused_yes_and_a_yes_never_overrules_a_no() {
    let folder = TempDir::new().unwrap();
    let approvals = open(&folder);
    let call = call("ada", Kind::Approval, "{}");
    let id = ask(&approvals, &call).await;
    let answer = async |is_yes| approvals.answer(&id, &Answerer::Operator, is_yes, &[]).await.is_ok();
    assert_eq!(
        [answer(true).await, answer(true).await, answer(false).await, answer(true).await],
        [true, false, true, false]
    );
    assert!(matches!(approvals.present(&call).await, Ok((Standing::Declined(_), _))));
}

#[tokio::test]
async fn arguments_that_no_person_could_read_are_refused() {
    let folder = TempDir::new().unwrap();
    // The second is short, but not once it is indented.
    let nested = format!("{}{}0{}", "[".repeat(16), "0,".repeat(50_000), "]".repeat(16));
    for value in [format!("\"{}\"", "x".repeat(1 << 20)), nested] {
        let outcome =
            open(&folder).present(&call("ada", Kind::Approval, &format!(r#"{{"a":{value}}}"#))).await;
        assert!(matches!(outcome, Err(ApprovalError::TooLarge)));
    }
}
