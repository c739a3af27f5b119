//! The broker: every call is validated, decided, recorded and only then carried out.
//!
//! `cli` and `mcp` are clients. They reach the `daemon` of their workspace through `client` and
//! `protocol`, and it sends each call down the `pipeline` to one of the `tools`.

mod approvals;
mod broker;
mod cancel;
mod children;
mod cli;
mod client;
mod conform;
mod daemon;
mod feed;
mod fork;
mod launch;
mod mcp;
mod pipeline;
mod plugins;
mod protocol;
mod redact;
mod report;
mod resident;
mod serve;
mod servers;
mod session;
mod settings;
mod snapshots;
mod stamps;
mod telemetry;
mod threads;
mod timeline;
mod tools;
mod watch;
mod web;
mod wording;
mod workspace;

pub use cli::{Cli, main};
