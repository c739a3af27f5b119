//! `run`, `job` and `terminal`: commands, always in the sandbox of carina-run or carina-pty.

mod access;
mod assess;
mod invocation;
mod job;
mod jobs;
mod run;
mod sandbox;
mod supervise;
mod terminal;
mod transcript;

pub use assess::{CommandLine, assess};
pub use job::JobTool;
pub use run::Run;
pub use sandbox::{clear_scratch, probe};
pub use supervise::Ending;
pub use terminal::Terminal;
