//! `syscap view`

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::Result;

use super::selection::SelectionArgs;
use crate::text::say;
use crate::viewer::{self, Server};

/// Show a timeline, a flame graph and tables in a browser
#[derive(clap::Args)]
#[command(after_help = "`syscap export -o profile.html` writes the same page to a file.")]
pub struct View {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// Only print the address, and start no browser
    #[arg(long)]
    no_open: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

impl View {
    pub fn run(self) -> Result<()> {
        let (server, mut page) = (Server::bind(self.port)?, Vec::new());
        self.selection.with(true, |selection| Ok(viewer::write(&mut page, selection)?))?;
        let (url, port) = (server.url(), server.port);
        // It serves even if no one reads this.
        let _ = writeln!(std::io::stdout(), "{url}");
        let is_set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let has_screen = is_set("DISPLAY").or(is_set("WAYLAND_DISPLAY")).is_some();
        let browser =
            is_set("BROWSER").or(has_screen.then(|| "xdg-open".into())).filter(|_| !self.no_open);
        let start = |browser| {
            Command::new(browser)
                .arg(server.owner_url())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        let started = browser.as_ref().map(|browser| {
            start(browser).inspect_err(|error| say!("cannot start {}: {error}", browser.display()))
        });
        match started {
            Some(Ok(_)) => say!("serving the page at that address; Ctrl-C stops"),
            _ => say!(
                "open that address in a browser; from another machine, first `ssh -L {port}:127.0.0.1:{port} HOST`. Ctrl-C stops"
            ),
        }
        server.serve(&page)
    }
}
