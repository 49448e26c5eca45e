//! `syscap view`, which serves a profile as a web page.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::Result;
use syscap_views::web::{self, Server};

use super::selection::SelectionArgs;

/// Explore a capture in a browser, with a timeline, a flame graph and tables
#[derive(clap::Args)]
#[command(after_help = "`syscap export -o profile.html` writes the same page to a file.")]
pub struct ViewArgs {
    /// The port to listen on at 127.0.0.1 [default: any free port]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// Print the address without starting a browser
    #[arg(long)]
    no_open: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

impl ViewArgs {
    pub fn run(self) -> Result<()> {
        let server = Server::bind(self.port)?;
        let mut page = Vec::new();
        self.selection.with_selection(true, |selection| Ok(web::write(&mut page, selection)?))?;
        // The page is served even if standard output is closed.
        let _ = writeln!(std::io::stdout(), "{}", server.url());
        if !self.no_open && start_browser(&server) {
            log::info!("serving the page at that address; press Ctrl-C to stop");
        } else {
            let port = server.port;
            log::info!(
                "open that address in a browser; from another machine, first run \
                 `ssh -L {port}:127.0.0.1:{port} HOST`. Press Ctrl-C to stop"
            );
        }
        server.serve(&page)
    }
}

/// Opens the page in `$BROWSER`, or else in the desktop's default browser. Returns whether a
/// browser was started.
fn start_browser(server: &Server) -> bool {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let has_display = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some();
    let Some(browser) = variable("BROWSER").or(has_display.then(|| "xdg-open".into())) else {
        return false;
    };
    let spawned = Command::new(&browser)
        .arg(server.owner_url())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    if let Err(error) = &spawned {
        log::warn!("cannot start {}: {error}", browser.display());
    }
    spawned.is_ok()
}
