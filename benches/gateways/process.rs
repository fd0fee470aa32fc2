//! A process that is measured from outside.

use std::{collections::HashMap, fs, path::PathBuf, process::Child, time::Duration};

use anyhow::{Context, Result, ensure};

/// A child process, which is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// The CPU time of each thread, in nanoseconds.
pub struct CpuTimes(HashMap<PathBuf, u64>);

impl CpuTimes {
    pub fn since(&self, earlier: &Self) -> Duration {
        let spent = self.0.iter().map(|(thread, time)| time - earlier.0.get(thread).unwrap_or(&0));
        Duration::from_nanos(spent.sum())
    }
}

impl Process {
    /// The user and kernel time that each of its threads has had. The sum in `stat` counts only
    /// hundredths of a second.
    pub fn cpu_times(&self) -> Result<CpuTimes> {
        let mut times = HashMap::new();
        for thread in fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let thread = thread?.path();
            // An idle thread may have ended meanwhile.
            let Ok(counts) = fs::read_to_string(thread.join("schedstat")) else { continue };
            times.insert(thread, counts.split(' ').next().unwrap_or_default().parse()?);
        }
        ensure!(times.values().any(|&time| time > 0), "this kernel does not count CPU time in schedstat");
        Ok(CpuTimes(times))
    }

    pub fn has_children(&self) -> Result<bool> {
        let parent = format!("\nPPid:\t{}\n", self.0.id());
        let is_child = |entry: fs::DirEntry| {
            fs::read_to_string(entry.path().join("status")).is_ok_and(|status| status.contains(&parent))
        };
        Ok(fs::read_dir("/proc")?.flatten().any(is_child))
    }

    /// The resident memory, in bytes.
    pub fn memory(&self) -> Result<f64> {
        self.bytes("VmRSS:")
    }

    /// The part of that which is mapped from files, such as its own code.
    pub fn file_memory(&self) -> Result<f64> {
        self.bytes("RssFile:")
    }

    /// The peak resident memory, in bytes.
    pub fn peak_memory(&self) -> Result<f64> {
        self.bytes("VmHWM:")
    }

    fn bytes(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kib =
            status.split_whitespace().skip_while(|word| *word != name).nth(1).context("no such figure")?;
        Ok(kib.parse::<f64>()? * 1024.0)
    }
}
