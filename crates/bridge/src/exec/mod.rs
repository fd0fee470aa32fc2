//! Commands: a tool on a trusted route has the bridge run programs, and is called again with how they went.

mod output;
mod process;
mod step;

use std::{path::PathBuf, sync::Arc, time::Duration};

use portico_protocol::{Json, Object};
use tower::ServiceExt;

use self::{output::Budget, step::Step};
use super::{
    access::Access,
    convention::{Call, Calls, Convention, addressed},
    fault::{Fault, Outcome, failed},
    tool::{Route, Tool},
};

const PARAMETER: &str = "_gateway_exec";
const REQUEST: &str = "gateway/exec";
const MAX_ROUNDS: usize = 50;
/// Bounds the output that one round gathers.
const MAX_STEPS: usize = 100;

pub struct Permission {
    pub routes: Vec<Route>,
    pub allow_http: bool,
    /// For one step.
    pub deadline: Duration,
    pub launch_dir: PathBuf,
}

pub struct Commands {
    pub permission: Permission,
    pub access: Arc<Access>,
}

impl Convention for Commands {
    /// On every route, so that the agent cannot pose as a bridge that has run something.
    fn fills(_: &Tool) -> Vec<String> {
        vec![PARAMETER.into()]
    }

    async fn call(self: Arc<Self>, call: Call, inner: Calls) -> Outcome {
        let mut ran = 0;
        let outcome = self.rounds(call, inner, &mut ran).await;
        // An agent that takes a failure to mean that nothing happened would have it all run again.
        outcome.map_err(|fault| match ran {
            0 => fault,
            1 => failed!("1 command had already run on this machine when the call failed. {fault}"),
            _ => failed!("{ran} commands had already run on this machine when the call failed. {fault}"),
        })
    }
}

impl Commands {
    async fn rounds(&self, mut call: Call, inner: Calls, ran: &mut usize) -> Outcome {
        let offer = Object::new()
            .with("version", 1)
            .with("cwd", &*self.permission.launch_dir.to_string_lossy())
            .with("gatewayToken", self.access.token().is_some());
        if self.permission.routes.contains(&call.tool.route) {
            call.arguments.set(PARAMETER, offer.clone());
        }
        let mut rounds = 0..MAX_ROUNDS;
        loop {
            let result = inner.clone().oneshot(call.clone()).await?;
            let Some(request) = addressed(&result, REQUEST) else { return Ok(result) };
            self.check(&call.tool.route).inspect_err(|refusal| self.access.note(refusal))?;
            if rounds.next().is_none() {
                return Err(broken(format!("it still asks for commands after {MAX_ROUNDS} rounds")));
            }
            let continuation = self.round(&request, &call.tool, ran).await?;
            call.arguments.set(PARAMETER, offer.clone().with("continuation", continuation));
        }
    }

    fn check(&self, route: &Route) -> Result<(), Fault> {
        let refused =
            |reason| failed!("{route} asked to run commands on this machine, and none was run: {reason}.");
        if !self.permission.routes.contains(route) {
            Err(refused("the route is not in GATEWAY_EXEC_ROUTES"))
        } else if self.access.is_encrypted() || self.access.is_loopback() || self.permission.allow_http {
            Ok(())
        } else {
            Err(refused(
                "anyone on the network can forge plain HTTP. Use https, or set GATEWAY_EXEC_ALLOW_HTTP=true",
            ))
        }
    }

    async fn round(&self, request: &Json, tool: &Tool, ran: &mut usize) -> Outcome {
        let request = request.object().unwrap_or_default();
        let (Some(id), Some(steps)) = (request.get("id"), request.get("steps").and_then(Json::items)) else {
            return Err(broken(format!("{REQUEST} needs an \"id\" and an array of \"steps\"")));
        };
        if steps.len() > MAX_STEPS {
            return Err(broken(format!("a round has at most {MAX_STEPS} steps")));
        }
        // A round that cannot be finished is not begun.
        let prepare = |step| {
            let step = Step::parse(step)?;
            Ok((step.command(&self.permission.launch_dir, &self.access)?, step))
        };
        let prepared: Vec<_> = steps.iter().map(prepare).collect::<Result<_, Fault>>()?;

        let (mut results, mut budget) = (Vec::new(), Budget::of_a_round());
        for (command, step) in prepared {
            self.access.note(format_args!("running {step} for {tool}"));
            let report = process::run(command, self.permission.deadline, &self.access, &mut budget).await;
            *ran += usize::from(report.has_run);
            results.push(Json::of(&report));
            if report.code != 0 {
                break;
            }
        }
        Ok(Object::new().with("id", id.clone()).with("results", Json::array(results)))
    }
}

fn broken(problem: String) -> Fault {
    Fault::Broken { convention: "command", problem }
}
