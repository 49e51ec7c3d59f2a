//! What a team reaches without a shell. The ignored tests need the tools of `.ci/install` on PATH.

mod dashboard;
mod export;
pub mod http;
mod mcp;
mod notify;
