//! Takes the terminal for the view, and gives it back.
//!
//! The view's thread draws and reads keys. The session takes the terminal away from it before the recorder
//! is suspended or exits. Ctrl-C and Ctrl-Z keep their usual meaning, for the command too.

use std::fs::File;
use std::io::{self, IsTerminal, Stdout};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::prelude::CrosstermBackend;
use ratatui::{Frame, Terminal};
use rustix::fs::OFlags;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr};
use syscap_record::{Status, StatusDisplay};

use crate::messages;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Denied,
    /// The view has just got the terminal, which is blank.
    Gained,
    Kept,
}

#[derive(Clone)]
pub struct SharedTerminal(Arc<Shared>);

struct Shared {
    /// Whether the session is recording, so that the view may have the terminal.
    is_recording: AtomicBool,
    state: Mutex<State>,
}

struct State {
    /// The controlling terminal, or `None` if there is none or the view has closed.
    device: Option<File>,
    /// While the view has the terminal, the modes to restore.
    taken: Option<(Termios, Terminal<CrosstermBackend<Stdout>>)>,
}

impl SharedTerminal {
    pub fn open() -> Self {
        let can_draw =
            io::stdout().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        let device = File::options()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open("/dev/tty")
            .ok()
            .filter(|_| can_draw);
        let state = Mutex::new(State { device, taken: None });
        Self(Arc::new(Shared { is_recording: AtomicBool::new(false), state }))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_open(&self) -> bool {
        self.lock().device.is_some()
    }

    /// Another descriptor for the terminal, from which keys can be read without the lock.
    pub fn keyboard(&self) -> io::Result<File> {
        self.lock().device.as_ref().ok_or(io::ErrorKind::NotConnected)?.try_clone()
    }

    /// Takes the terminal if the view may have it.
    pub fn acquire(&self) -> io::Result<Access> {
        let mut state = self.lock();
        let Some(device) = state.device.as_ref().filter(|_| state.taken.is_none()) else {
            return Ok(if state.taken.is_some() { Access::Kept } else { Access::Denied });
        };
        if !self.0.is_recording.load(Relaxed) || tcgetpgrp(device)? != rustix::process::getpgrp() {
            return Ok(Access::Denied);
        }
        let original = tcgetattr(device)?;
        let mut raw = original.clone();
        raw.make_raw();
        raw.local_modes |= original.local_modes & LocalModes::ISIG;
        let terminal = Terminal::new(CrosstermBackend::new(io::stdout()))?;
        messages::hold_back();
        tcsetattr(device, OptionalActions::Now, &raw)?;
        state.taken = Some((original, terminal));
        execute!(io::stdout(), EnterAlternateScreen)?;
        Ok(Access::Gained)
    }

    /// Does nothing unless the view has the terminal.
    pub fn draw(&self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        match &mut self.lock().taken {
            Some((_, terminal)) => terminal.draw(draw).map(drop),
            None => Ok(()),
        }
    }

    /// Gives the terminal back for good.
    pub fn close(&self) {
        let mut state = self.lock();
        state.restore();
        state.device = None;
    }
}

impl State {
    /// A terminal that has hung up needs no restoring, so errors are ignored.
    fn restore(&mut self) {
        if let Some((modes, mut terminal)) = self.taken.take()
            && let Some(device) = &self.device
        {
            let _ = execute!(io::stdout(), LeaveAlternateScreen, Show);
            let _ = tcsetattr(device, OptionalActions::Now, &modes);
            if terminal.show_cursor().is_err() {
                // The terminal's destructor would try again, and panic while printing the error.
                std::mem::forget(terminal);
            }
        }
        messages::release();
    }
}

impl StatusDisplay for SharedTerminal {
    fn show(&mut self, status: Status) {
        self.0.is_recording.store(matches!(status, Status::Recording(_)), Relaxed);
    }

    fn clear(&mut self) {
        self.0.is_recording.store(false, Relaxed);
        self.lock().restore();
    }
}
