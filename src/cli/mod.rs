//! The command line: parse, call `app`, present.

mod args;
mod commands;
mod logging;
mod memory;
mod output;
mod present;
mod progress;

use std::process::ExitCode;

pub use args::Cli;
use clap::Parser;

use crate::app::Error;

/// Bad usage, which is 2, is clap's to report.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Failed = 1,
    NotReady = 3,
}

pub fn main() -> ExitCode {
    memory::leave_huge_pages_to_children();
    let cli = Cli::parse();
    logging::start(&cli);
    let ran = tokio::runtime::Runtime::new().map_err(Error::new).and_then(|runtime| {
        let ran = runtime.block_on(commands::run(cli));
        // All work has ended by now, but a look-up of a host name cannot be called off.
        runtime.shutdown_background();
        ran
    });
    logging::finish();
    let exit = ran.unwrap_or_else(|error| {
        output::print_error(&error);
        Exit::Failed
    });
    ExitCode::from(exit as u8)
}
