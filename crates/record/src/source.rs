//! The interface between the session and everything that produces events.

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::context::SourceContext;

/// A producer of events. The methods are listed in the order in which the session calls them.
pub trait Source {
    /// Starts the source, before the command is launched.
    fn start(&mut self, _context: &mut SourceContext) -> Result<()> {
        Ok(())
    }

    /// Gives the command the variables and descriptors that it needs to reach this source.
    fn prepare(&mut self, _command: &mut Command) -> Result<()> {
        Ok(())
    }

    /// Descriptors that become readable when the source must be drained.
    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// How soon the source must be drained without a wakeup. The session drains every source at
    /// least twice a second.
    fn poll_timeout(&self) -> Option<Duration> {
        None
    }

    /// Emits the events that are ready, without blocking.
    fn drain(&mut self, _context: &mut SourceContext) -> Result<()> {
        Ok(())
    }

    /// Emits the events that the source has batched, because the capture is about to be flushed.
    fn flush(&mut self, _context: &mut SourceContext) -> Result<()> {
        Ok(())
    }

    /// Emits everything that belongs in the segment that is about to end.
    fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.flush(context)
    }

    /// Emits again what a new segment needs. So far the segment describes only the processes.
    fn begin_segment(&mut self, _context: &mut SourceContext) -> Result<()> {
        Ok(())
    }

    /// Lets go of anything that would hold up a program, because the recorder is about to be suspended.
    fn suspend(&mut self) {}

    /// Stops the source, and emits its remaining events.
    fn finish(&mut self, _context: &mut SourceContext) -> Result<()> {
        Ok(())
    }
}
