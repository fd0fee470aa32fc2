//! All that a shell has started.
//!
//! An interactive shell puts each job in a process group of its own, and a hang-up reaches only some of
//! them. On Linux every group is found and given a lifeline, so that it ends even if the gateway is killed.

#[cfg(target_os = "linux")]
pub use linux::Jobs;

/// Elsewhere the hang-up has to do.
#[cfg(not(target_os = "linux"))]
pub struct Jobs;

#[cfg(not(target_os = "linux"))]
impl Jobs {
    pub fn of(_shell: Option<u32>) -> Self {
        Self
    }

    pub fn census(&mut self) {}

    pub fn end(self) {}
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        collections::{HashMap, HashSet},
        fs, io,
    };

    use portico_runtime::Lifeline;

    /// Each costs two descriptors.
    const MOST_LIFELINES: usize = 64;
    /// `ESRCH`, from a process that has ended since its file was opened.
    const NO_SUCH_PROCESS: i32 = 3;

    pub struct Jobs {
        shell: Option<u32>,
        lifelines: HashMap<u32, Lifeline>,
    }

    struct Process {
        id: u32,
        parent: u32,
        group: u32,
        session: u32,
    }

    impl Jobs {
        pub fn of(shell: Option<u32>) -> Self {
            let lifeline = shell.and_then(|shell| Some((shell, Lifeline::to_group(shell).ok()?)));
            Self { shell, lifelines: lifeline.into_iter().collect() }
        }

        /// Ties the groups that are new.
        pub fn census(&mut self) {
            // Dropping a lifeline kills, so none is dropped on the strength of a partial list.
            let Ok(processes) = processes() else { return };
            self.lifelines.retain(|group, _| processes.iter().any(|process| process.group == *group));
            for group in self.groups(&processes) {
                if self.lifelines.len() < MOST_LIFELINES && !self.lifelines.contains_key(&group) {
                    self.lifelines.extend(Lifeline::to_group(group).map(|lifeline| (group, lifeline)));
                }
            }
        }

        pub fn end(self) {
            for group in self.groups(&processes().unwrap_or_default()) {
                drop(Lifeline::to_group(group));
            }
        }

        /// The groups of the shell's session, and of whatever descends from it.
        fn groups(&self, processes: &[Process]) -> HashSet<u32> {
            let mut ours = HashMap::new();
            loop {
                let known = ours.len();
                for Process { id, parent, group, session } in processes {
                    if Some(*session) == self.shell || ours.contains_key(parent) {
                        ours.insert(*id, *group);
                    }
                }
                if ours.len() == known {
                    return ours.into_values().collect();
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
                Ok(stat) => processes.extend(parse(id, &String::from_utf8_lossy(&stat))),
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {}
                Err(error) if error.raw_os_error() == Some(NO_SUCH_PROCESS) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(processes)
    }

    /// `pid (name) state parent group session ...`, where the name may hold anything.
    fn parse(id: u32, stat: &str) -> Option<Process> {
        let mut numbers = stat.rsplit_once(')')?.1.split_whitespace().skip(1).map(|field| field.parse().ok());
        Some(Process { id, parent: numbers.next()??, group: numbers.next()??, session: numbers.next()?? })
    }
}
