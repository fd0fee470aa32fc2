//! What the gateway needs from the machine: caps on what it holds, threads for slow work, and child processes
//! that leave nothing behind.

mod batched;
mod budget;
mod offload;
mod per_thread;
mod process_group;
mod quota;

pub use batched::BatchedStream;
pub use budget::{Budget, CallPermit};
pub use offload::{in_own_task, offload, offload_if};
pub use per_thread::{PerThread, PerThreadFuture};
pub use process_group::{ProcessGroup, ShellJobs};
pub use quota::{Backlog, Charge, Quota};
