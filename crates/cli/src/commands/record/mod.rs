//! `syscap record`, which runs a recording session and prints a summary of the capture.

mod args;
mod endpoint;
mod summary;

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
pub use args::{RecordArgs, sampling_at};
use endpoint::Endpoint;
use syscap_record::{LaunchError, Options, Session};

use crate::messages;
use crate::status_line::StatusLine;

/// The exit status when the recorder itself fails. `env` and `timeout` use the same one.
pub const FAILED: u8 = 125;

/// Records, and returns the exit status.
pub fn run(args: RecordArgs) -> u8 {
    if args.quiet {
        messages::hide_info();
    }
    let RecordArgs { quiet, open: opens_viewer, listen, .. } = args;
    args.into_options()
        .and_then(|options| run_session(&options, quiet, opens_viewer, listen))
        .unwrap_or_else(|error| report_failure(&error))
}

fn run_session(
    options: &Options,
    quiet: bool,
    opens_viewer: bool,
    listen: Option<SocketAddr>,
) -> Result<u8> {
    let mut session = Session::new(options, Box::new(StatusLine::new(!quiet)))?;
    let endpoint =
        listen.map(|address| Endpoint::start(address, session.excerpt_requests())).transpose()?;
    let recorded = session
        .record()
        .and_then(|output| if quiet { Ok(()) } else { summary::print(output, options) });
    if let Some(endpoint) = endpoint {
        endpoint.finish();
    }
    // A failure is reported at once, but the command is still left to finish.
    let failure_status = recorded.err().map(|error| report_failure(&error));
    let command_status = session.wait();
    if let Some(status) = failure_status {
        return Ok(status);
    }
    if opens_viewer {
        let mut viewer = Command::new(std::env::current_exe()?);
        viewer.args(["view", "--"]).arg(&options.output).stdout(std::io::stderr());
        session.run_foreground(viewer)?;
    }
    session.close();
    Ok(command_status)
}

/// Prints `error`, and returns the exit status for it.
pub fn report_failure(error: &anyhow::Error) -> u8 {
    log::error!("{error:#}");
    error.downcast_ref().map_or(FAILED, LaunchError::exit_status)
}
