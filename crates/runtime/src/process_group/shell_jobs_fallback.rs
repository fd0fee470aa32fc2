//! Outside Linux a shell's jobs cannot be found, so the terminal's hang-up alone ends them.

/// The jobs of one shell, which are not followed on this system.
pub struct ShellJobs;

#[expect(missing_docs, reason = "each does nothing")]
impl ShellJobs {
    pub fn of(_shell: Option<u32>) -> Self {
        Self
    }

    pub fn scan(&mut self) {}

    pub fn kill(self) {}
}
