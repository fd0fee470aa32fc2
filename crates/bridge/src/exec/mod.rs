//! Commands: a tool on a trusted route has the bridge run programs, and is called again with their results.

mod output;
mod process;
mod step;

use std::{path::PathBuf, sync::Arc, time::Duration};

use portico_protocol::{Json, Object};
use tower::ServiceExt;

use self::{output::OutputBudget, step::Step};
use super::{
    access::Access,
    convention::{Call, Convention, ToolService, meta_member},
    error::{Outcome, ToolError, failed},
    tool::{Route, Tool},
};

const PARAMETER: &str = "_gateway_exec";
const REQUEST: &str = "gateway/exec";
const MAX_ROUNDS: usize = 50;
/// The most steps in one round, which bounds the output that it gathers.
const MAX_STEPS: usize = 100;

pub struct Commands {
    pub routes: Vec<Route>,
    pub allow_http: bool,
    pub step_timeout: Duration,
    pub launch_dir: PathBuf,
    pub access: Arc<Access>,
}

impl Convention for Commands {
    /// The parameter is removed on every route, so that the agent cannot forge the results of commands.
    fn fills(_: &Tool) -> Vec<String> {
        vec![PARAMETER.into()]
    }

    async fn call(self: Arc<Self>, call: Call, inner: ToolService) -> Outcome {
        let mut ran = 0;
        let outcome = self.run_rounds(call, inner, &mut ran).await;
        outcome.map_err(|error| if ran == 0 { error } else { ToolError::AfterCommands(ran, error.into()) })
    }
}

impl Commands {
    async fn run_rounds(&self, mut call: Call, inner: ToolService, ran: &mut usize) -> Outcome {
        let offer = Object::new()
            .with("version", 1)
            .with("cwd", &*self.launch_dir.to_string_lossy())
            .with("gatewayToken", self.access.token().is_some());
        if self.routes.contains(&call.tool.route) {
            call.arguments.set(PARAMETER, offer.clone());
        }
        let mut rounds = 0..MAX_ROUNDS;
        loop {
            let result = inner.clone().oneshot(call.clone()).await?;
            let Some(request) = meta_member(&result, REQUEST) else { return Ok(result) };
            self.check_allowed(&call.tool.route).inspect_err(|error| self.access.log(error))?;
            if rounds.next().is_none() {
                return Err(broken(format!("it still asks for commands after {MAX_ROUNDS} rounds")));
            }
            let continuation = self.run_round(&request, &call.tool, ran).await?;
            call.arguments.set(PARAMETER, offer.clone().with("continuation", continuation));
        }
    }

    fn check_allowed(&self, route: &Route) -> Result<(), ToolError> {
        let refused =
            |reason| failed!("{route} asked to run commands on this machine, and none was run: {reason}.");
        if !self.routes.contains(route) {
            Err(refused("the route is not in GATEWAY_EXEC_ROUTES"))
        } else if self.access.is_secure() || self.allow_http {
            Ok(())
        } else {
            Err(refused(
                "anyone on the network can forge plain HTTP. Use https, or set GATEWAY_EXEC_ALLOW_HTTP=true",
            ))
        }
    }

    async fn run_round(&self, request: &Json, tool: &Tool, ran: &mut usize) -> Outcome {
        let request = request.object().unwrap_or_default();
        let (Some(id), Some(steps)) = (request.get("id"), request.get("steps").and_then(Json::items)) else {
            return Err(broken(format!("{REQUEST} needs an \"id\" and an array of \"steps\"")));
        };
        if steps.len() > MAX_STEPS {
            return Err(broken(format!("a round has at most {MAX_STEPS} steps")));
        }
        // Every step is checked before the first runs, so that a bad one leaves nothing half done.
        let prepare = |step: &Json| {
            let misshapen = r#"a step needs a "command", and its "args", "cwd" and "env" hold only strings"#;
            let step: Step = step.read().ok_or_else(|| broken(misshapen.into()))?;
            Ok((step.command(&self.launch_dir, &self.access)?, step))
        };
        let prepared: Vec<_> = steps.iter().map(prepare).collect::<Result<_, ToolError>>()?;

        let mut results = Vec::new();
        let mut budget = OutputBudget::PER_ROUND;
        for (command, step) in prepared {
            self.access.log(format_args!("running {step} for {tool}"));
            let report = process::run(command, self.step_timeout, &self.access, &mut budget).await;
            *ran += usize::from(report.has_run);
            results.push(Json::of(&report));
            if report.code != 0 {
                break;
            }
        }
        Ok(Object::new().with("id", id.clone()).with("results", Json::array(results)))
    }
}

fn broken(problem: String) -> ToolError {
    ToolError::BrokenConvention { convention: "command", problem }
}
