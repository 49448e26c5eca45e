//! Joins one capture onto another.
//!
//! Jitmap addresses and counter ids start at 1 in every capture, so both are renumbered.

use std::collections::HashMap;
use std::io::{Read, Seek};

use crate::{Body, Counter, CounterId, Frame, Nanos, Reader, Result, Stack, Writer};

/// Stands in for a name whose jitmap frame was lost with the end of its capture.
const LOST_NAME: &str = "[unknown]";

impl Writer {
    /// Adds all the frames of `capture`, from its first on, with its jitmap addresses and counter
    /// ids renumbered. Afterwards `capture` tells what was [damaged](Reader::damage) or
    /// [skipped](Reader::skipped).
    pub fn append<R: Read + Seek>(&mut self, capture: &mut Reader<R>) -> Result<()> {
        self.append_with(capture, |_| true)
    }

    /// As [`append`](Self::append), but `edit` may change each frame, or return `false` to leave it
    /// out. It does not see jitmap frames.
    pub fn append_with<R: Read + Seek>(
        &mut self,
        capture: &mut Reader<R>,
        mut edit: impl FnMut(&mut Frame<'_>) -> bool,
    ) -> Result<()> {
        let mut numbers = Renumbering::default();
        // A name usually comes after the stacks that use it, so names get a pass of their own.
        capture.rewind()?;
        while let Some(frame) = capture.next_frame()? {
            if let Body::Jitmap { names } = frame.body {
                for (address, name) in names {
                    numbers.names.insert(address, self.intern_name(name)?);
                }
            }
        }
        capture.rewind()?;
        while let Some(mut frame) = capture.next_frame()? {
            if !matches!(frame.body, Body::Jitmap { .. }) && edit(&mut frame) {
                numbers.copy(frame, self)?;
            }
        }
        self.header.start_no_later_than(capture.header());
        for time in [capture.header().start, capture.header().end].into_iter().flatten() {
            self.span.cover(time, Nanos(0));
        }
        Ok(())
    }
}

#[derive(Default)]
struct Renumbering {
    names: HashMap<u64, u64>,
    counters: HashMap<CounterId, CounterId>,
    stack: Vec<u64>,
}

impl Renumbering {
    fn copy(&mut self, Frame { stamp, body }: Frame<'_>, to: &mut Writer) -> Result<()> {
        match body {
            Body::Jitmap { .. } => Ok(()),
            Body::Timestamp => to.timestamp(stamp),
            Body::Sample { tid, stack } => {
                let stack = self.stack(stack, to)?;
                to.sample(stamp, tid.unwrap_or(stamp.pid.into()), stack)
            }
            Body::Trace { tid, entering, stack } => {
                let stack = self.stack(stack, to)?;
                to.trace(stamp, tid, entering, stack)
            }
            Body::Allocation { tid, address, size, stack } => {
                let stack = self.stack(stack, to)?;
                to.allocation(stamp, tid, address, size, stack)
            }
            Body::CounterDefinitions { counters } => {
                let renumbered = counters
                    .map(|counter| Ok(Counter { id: self.counter(counter.id, to)?, ..counter }))
                    .collect::<Result<Vec<_>>>()?;
                to.define_counters(stamp, &renumbered)
            }
            Body::CounterValues { values } => {
                let renumbered = values
                    .map(|(id, value)| Ok((self.counter(id, to)?, value)))
                    .collect::<Result<Vec<_>>>()?;
                to.set_counters(stamp, &renumbered)
            }
            Body::Map { start, end, offset, inode, path, build_id } => {
                to.map(stamp, start..end, offset, inode, path, build_id)
            }
            Body::Process { command_line } => to.process(stamp, command_line),
            Body::Fork { child } => to.fork(stamp, child),
            Body::Exit => to.exit(stamp),
            Body::Mark { duration, group, name, message } => {
                to.mark(stamp, duration, group, name, message)
            }
            Body::Metadata { id, value } => to.metadata(stamp, id, value),
            Body::Log { severity, domain, message } => to.log(stamp, severity, domain, message),
            Body::FileChunk { path, is_last, data } => to.file_chunk(stamp, path, is_last, data),
            Body::Overlay { layer, source, destination } => {
                to.overlay(stamp, layer, source, destination)
            }
            Body::DbusMessage { bus, too_large, data } => {
                to.dbus_message(stamp, bus, too_large, data)
            }
        }
    }

    fn stack(&mut self, stack: Stack<'_>, to: &mut Writer) -> Result<&[u64]> {
        self.stack.clear();
        for address in stack.iter() {
            // 64-bit writers tag the high half and 32-bit writers the low half, where an address
            // without a name is real code.
            let (wide, narrow) = (address >> 32 == 0xE000_0000, address >> 28 == 0xE);
            let renamed = if wide || narrow { self.names.get(&address) } else { None };
            self.stack.push(match renamed {
                Some(&renamed) => renamed,
                None if wide => to.intern_name(LOST_NAME)?,
                None => address,
            });
        }
        Ok(&self.stack)
    }

    fn counter(&mut self, id: CounterId, to: &mut Writer) -> Result<CounterId> {
        if let Some(&known) = self.counters.get(&id) {
            return Ok(known);
        }
        let new = to.new_counter_id()?;
        self.counters.insert(id, new);
        Ok(new)
    }
}
