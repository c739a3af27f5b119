//! End-to-end tests of run.

mod caches;
mod files;
mod gaps;
mod network;
mod output;
mod programs;
mod protected;
mod secrets;
mod server;
mod supervision;
