//! The broker, through its command line and its MCP server.

mod approvals;
mod audit;
mod bad_input;
mod changes;
mod confinement;
mod daemon;
mod mcp;
mod memory;
mod profiles;
mod reading;
