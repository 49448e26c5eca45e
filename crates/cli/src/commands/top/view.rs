//! The thread that shows each excerpt, in the terminal or as plain text.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rustix::process::{Signal, getpid, kill_process};
use syscap_capture::folder::time_for_file_name;
use syscap_capture::{Input, Output};
use syscap_profile::{Filter, Metric, Profile, Selection};
use syscap_views::live::{Action, Screen, Slice, Window, print_snapshot};
use syscap_views::text::TerminalSize;

use super::keys;
use super::terminal::{Access, SharedTerminal};
use crate::commands::output::{is_closed_pipe, to_stdout};

const KEY_POLL_INTERVAL: Duration = Duration::from_millis(50);

type Excerpts = Receiver<Result<File>>;

/// Returns when the recording has ended, or the user has quit. In the second case it stops the recording.
/// After an error it does that only without a command, which the error must not harm.
pub fn run(
    terminal: SharedTerminal,
    excerpts: &Excerpts,
    filter: &Filter,
    window: Window,
    has_command: bool,
) -> Result<()> {
    // A panic must not leave the terminal taken, nor a recording that nobody sees.
    let shown = catch_unwind(AssertUnwindSafe(|| {
        if terminal.is_open() {
            show_in_terminal(&terminal, excerpts, filter, window)
        } else {
            print_snapshots(excerpts, filter, window).map(|()| true)
        }
    }));
    let shown = shown.unwrap_or_else(|_| Err(anyhow!("the view has failed")));
    terminal.close();
    let is_over =
        shown.or_else(|error| if is_closed_pipe(&error) { Ok(false) } else { Err(error) });
    match is_over {
        Ok(true) => {}
        Err(_) if has_command => log::warn!("the view has failed; the command keeps running"),
        // The session handles this as it does Ctrl-C, and passes it on to a command.
        _ => kill_process(getpid(), Signal::INT)?,
    }
    is_over.map(drop)
}

fn load(capture: File, filter: &Filter) -> Result<Slice> {
    let input = Input::from_file(capture.try_clone()?, "the live profile".into());
    let profile = Profile::load(&input, &Default::default())?;
    Ok(Slice::new(&Selection::new(&profile, Some(Metric::Cpu), filter)?, capture))
}

fn print(window: &Window) -> Result<()> {
    to_stdout(|out| Ok(print_snapshot(out, window, TerminalSize::of(std::io::stdout()).width)?))
}

fn print_snapshots(excerpts: &Excerpts, filter: &Filter, mut window: Window) -> Result<()> {
    for capture in excerpts {
        window.push(load(capture?, filter)?);
        print(&window)?;
    }
    Ok(())
}

/// Returns true if the recording has ended, and false if the user has quit or the terminal has hung up.
fn show_in_terminal(
    terminal: &SharedTerminal,
    excerpts: &Excerpts,
    filter: &Filter,
    window: Window,
) -> Result<bool> {
    let mut screen = Screen::new(window);
    let keyboard = terminal.keyboard()?;
    let mut is_stale = true;
    let mut size = (0, 0);
    loop {
        let access = terminal.acquire()?;
        let TerminalSize { width, height } = TerminalSize::of(&keyboard);
        is_stale |= std::mem::replace(&mut size, (width, height)) != size;
        if std::mem::take(&mut is_stale) || access == Access::Gained {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        let has_terminal = access != Access::Denied;
        let keys =
            if has_terminal { keys::read(&keyboard, KEY_POLL_INTERVAL)? } else { Some(Vec::new()) };
        let Some(keys) = keys else { return Ok(false) };
        for key in keys {
            is_stale = true;
            match screen.press(key) {
                Some(Action::Quit) => return Ok(false),
                Some(Action::Save) => {
                    screen.message = match save(screen.shown_window()) {
                        Ok(path) => format!("saved {}", path.display()),
                        Err(error) => format!("cannot save a capture: {error:#}"),
                    };
                    log::info!("{}", screen.message);
                }
                None => {}
            }
        }
        match excerpts.recv_timeout(if has_terminal { Duration::ZERO } else { KEY_POLL_INTERVAL }) {
            Ok(capture) => {
                screen.live_window().push(load(capture?, filter)?);
                is_stale = true;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    terminal.close();
    if !screen.live_window().is_empty() {
        print(screen.live_window())?;
    }
    Ok(true)
}

fn save(window: &Window) -> Result<PathBuf> {
    ensure!(!window.is_empty(), "the first second has not been recorded yet");
    let path = PathBuf::from(format!("top-{}.syscap", time_for_file_name(jiff::Timestamp::now())));
    let (mut output, mut writer) = Output::create(&path)?;
    let inputs = window
        .captures()
        .map(|file| Ok(Input::from_file(file.try_clone()?, "the live profile".into())));
    syscap_capture::merge(inputs, &mut writer)?;
    output.publish(true)?;
    Ok(path)
}
