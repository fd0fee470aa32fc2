//! What the gateway needs from the machine: caps on what it holds, threads for slow work, and child processes
//! that leave nothing behind.

mod admission;
mod batched;
mod budget;
#[cfg(target_os = "linux")]
mod lifeline;
mod offload;
mod per_thread;
mod process_group;
mod quota;

pub use admission::CallPermit;
pub use batched::BatchedStream;
pub use budget::{Backlog, Budget};
#[cfg(target_os = "linux")]
pub use lifeline::Lifeline;
pub use offload::{in_own_task, offload};
pub use per_thread::{Called, PerThread};
pub use process_group::ProcessGroup;
pub use quota::{Charge, Quota};
