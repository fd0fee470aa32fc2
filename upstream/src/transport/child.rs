//! The child process behind the stdio transport.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use portico_config::Command;
use portico_protocol::FailureReason;
use portico_runtime::ProcessGroup;
use portico_sandbox::{Access, Covers, LaunchError, Launcher, Proxy, prepare_network};
use tokio::{
    process::{ChildStdin, ChildStdout},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{StderrTail, TransportError, stderr::log_stderr};
use crate::folders::InstanceCommand;

/// A dying child's exit and the ends of its pipes come in any order. This is how long the rest gets after the first.
pub const EXIT_DELAY: Duration = Duration::from_millis(250);
/// The extensions that Windows can start. The standard library tries only the first, and `npx` is `npx.cmd`.
const WINDOWS_EXTENSIONS: [&str; 3] = ["exe", "bat", "cmd"];

pub struct Child {
    pub group: ProcessGroup,
    pub covers: Covers,
    /// Its only way to other hosts, if its sandbox has a `network` rule.
    pub proxy: Option<Proxy>,
    stderr_logger: AbortOnDropHandle<()>,
    tail: Arc<StderrTail>,
}

impl Child {
    pub async fn spawn(
        upstream: Arc<str>,
        caller: Option<&str>,
        launcher: &Launcher,
        InstanceCommand { command, own_folders, runtime_folders, .. }: &InstanceCommand,
        installed: Option<&Path>,
        tail: Arc<StderrTail>,
    ) -> Result<(Self, ChildStdin, ChildStdout), TransportError> {
        let failed =
            |error: LaunchError| TransportError::unsent(FailureReason::Unavailable, &error).caused_by(error);
        let mut command = command.clone();
        let proxy = prepare_network(&mut command, own_folders, &upstream, caller).await.map_err(failed)?;
        let found = cfg!(windows).then(|| with_extension(&command)).flatten();
        let mut process = tokio::process::Command::new(found.as_ref().unwrap_or(&command.program));
        process.args(&command.args).env_clear().envs(&command.env);
        if let Some(cwd) = &command.cwd {
            process.current_dir(cwd);
        }
        let access = Access {
            confinement: command.confinement,
            own_folders: own_folders.clone(),
            runtime_folders: runtime_folders.clone(),
            installed: installed.map(PathBuf::from),
        };
        let spawned = launcher.spawn(process, access, ProcessGroup::spawn_server).await;
        let ((group, stdin, stdout, stderr), covers, listener) = spawned.map_err(failed)?;
        let proxy =
            proxy.zip(listener).map(|(proxy, listener)| proxy.start(listener)).transpose().map_err(failed)?;
        let logging = tokio::spawn(log_stderr(upstream, stderr, Arc::clone(&tail)));
        Ok((
            Self { group, covers, proxy, stderr_logger: AbortOnDropHandle::new(logging), tail },
            stdin,
            stdout,
        ))
    }

    /// Says how the child went away, with the last lines that it wrote.
    pub async fn exit_reason(&mut self) -> String {
        let (status, _) = tokio::join!(
            timeout(EXIT_DELAY, self.group.exited()),
            timeout(EXIT_DELAY, &mut self.stderr_logger)
        );
        match status {
            Ok(Ok(status)) => format!("exited ({status}){}", self.tail.stderr_suffix()),
            _ => format!("closed its pipes{}", self.tail.stderr_suffix()),
        }
    }
}

/// The first file on the child's own `PATH` that is the program's name and an extension, as a Windows shell finds it.
fn with_extension(Command { program, env, .. }: &Command) -> Option<PathBuf> {
    let path = env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
    let folders = path.into_iter().flat_map(|(_, folders)| std::env::split_paths(folders));
    // An empty or relative entry would let the working directory supply the program.
    let candidates = std::iter::once(program.clone()).chain(folders.map(|folder| folder.join(program)));
    candidates
        .filter(|candidate| candidate.is_absolute())
        .flat_map(|candidate| WINDOWS_EXTENSIONS.map(|extension| candidate.with_added_extension(extension)))
        .find(|file| file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_found_beside_its_unix_twin_and_the_first_folder_wins() {
        let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (first, second) = (first.path(), second.path());
        for file in [first.join("npx"), first.join("npx.cmd"), second.join("npx.exe"), second.join("a.b.exe")]
        {
            std::fs::write(file, "").unwrap();
        }
        let find = |program: PathBuf| {
            let env = [("Path".into(), std::env::join_paths([first, second]).unwrap())].into();
            with_extension(&Command {
                program,
                args: Vec::new(),
                env,
                cwd: None,
                confinement: Default::default(),
            })
        };
        assert_eq!(find("npx".into()), Some(first.join("npx.cmd")));
        assert_eq!(find("a.b".into()), Some(second.join("a.b.exe")));
        assert_eq!(find(second.join("npx")), Some(second.join("npx.exe")));
        assert_eq!(find("npx.cmd".into()), None);
    }
}
