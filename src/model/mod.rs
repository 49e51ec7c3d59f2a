//! The vocabulary that every other module shares. Nothing here does I/O.

mod args;
mod asset;
mod config;
mod connection;
mod dbt;
mod env;
mod event;
mod graph;
mod name;
mod project;
mod record;
mod schedule;
mod selector;
pub mod sql;
pub mod text;
mod time;
mod verdict;

pub use args::*;
pub use asset::*;
pub use config::*;
pub use connection::*;
pub use dbt::*;
pub use env::*;
pub use event::*;
pub use graph::*;
pub use name::*;
pub use project::*;
pub use record::*;
pub use schedule::*;
pub use selector::*;
pub use time::*;
pub use verdict::*;
