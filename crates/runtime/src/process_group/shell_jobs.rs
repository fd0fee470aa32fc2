//! The process groups that an interactive shell has started.
//!
//! Such a shell puts each job in a process group of its own, and a hang-up reaches only some of them. On Linux every
//! group is found and given a lifeline, so that it ends even if the gateway is killed.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
};

use super::lifeline::Lifeline;

/// Each lifeline costs two descriptors.
const MAX_LIFELINES: usize = 64;

/// The jobs of one shell. Dropping it kills those that it has found.
pub struct ShellJobs {
    shell: Option<u32>,
    lifelines: HashMap<u32, Lifeline>,
}

struct Process {
    id: u32,
    parent: u32,
    group: u32,
    session: u32,
}

impl ShellJobs {
    /// Follows the shell that has this process id, and that leads its own session.
    pub fn of(shell: Option<u32>) -> Self {
        let lifeline = shell.and_then(|shell| Some((shell, Lifeline::to_group(shell).ok()?)));
        Self { shell, lifelines: lifeline.into_iter().collect() }
    }

    /// Gives a lifeline to each group that the shell has started since the last scan.
    pub fn scan(&mut self) {
        // Dropping a lifeline kills its group, so none is dropped on the strength of a partial list.
        let Ok(processes) = processes() else { return };
        self.lifelines.retain(|group, _| processes.iter().any(|process| process.group == *group));
        for group in self.groups(&processes) {
            if self.lifelines.len() < MAX_LIFELINES && !self.lifelines.contains_key(&group) {
                self.lifelines.extend(Lifeline::to_group(group).map(|lifeline| (group, lifeline)));
            }
        }
    }

    /// Kills every group, including those that no scan has found yet.
    pub fn kill(self) {
        for group in self.groups(&processes().unwrap_or_default()) {
            drop(Lifeline::to_group(group));
        }
    }

    /// The groups of the shell's session, and of whatever descends from that session.
    fn groups(&self, processes: &[Process]) -> HashSet<u32> {
        let mut group_by_process = HashMap::new();
        loop {
            let known = group_by_process.len();
            for Process { id, parent, group, session } in processes {
                if Some(*session) == self.shell || group_by_process.contains_key(parent) {
                    group_by_process.insert(*id, *group);
                }
            }
            if group_by_process.len() == known {
                return group_by_process.into_values().collect();
            }
        }
    }
}

fn processes() -> io::Result<Vec<Process>> {
    let mut processes = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        match fs::read(entry.path().join("stat")) {
            Ok(stat) => processes.extend(parse_stat(id, &String::from_utf8_lossy(&stat))),
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {}
            // The process has ended since its file was opened.
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(processes)
}

/// Reads `pid (name) state parent group session ...`, where the name may hold any character.
fn parse_stat(id: u32, stat: &str) -> Option<Process> {
    let mut numbers = stat.rsplit_once(')')?.1.split_whitespace().skip(1).map(|field| field.parse().ok());
    Some(Process { id, parent: numbers.next()??, group: numbers.next()??, session: numbers.next()?? })
}
