//! Appends one capture to another.
//!
//! Jitmap addresses and counter ids start at 1 in every capture, so both are renumbered.

use std::collections::HashMap;
use std::io::{Read, Seek};

use crate::{Body, Counter, CounterId, Frame, Nanos, Reader, Result, Stack, Writer};

/// The placeholder for a name whose jitmap frame was lost when its capture was truncated.
const LOST_NAME: &str = "[unknown]";

impl Writer {
    /// Adds all the frames of `capture`, from the start, with its jitmap addresses and counter
    /// ids renumbered. Afterwards `capture` reports what was [damaged](Reader::damage) or
    /// [skipped](Reader::skipped).
    pub fn append<R: Read + Seek>(&mut self, capture: &mut Reader<R>) -> Result<()> {
        self.append_with(capture, |_| true)
    }

    /// Like [`append`](Self::append), but `edit` may change each frame, or return `false` to leave
    /// it out. Jitmap frames are not passed to `edit`.
    pub fn append_with<R: Read + Seek>(
        &mut self,
        capture: &mut Reader<R>,
        mut edit: impl FnMut(&mut Frame<'_>) -> bool,
    ) -> Result<()> {
        let mut renumbering = Renumbering::default();
        // A name usually comes after the stacks that use it, so names get a pass of their own.
        capture.rewind()?;
        while let Some(frame) = capture.next_frame()? {
            if let Body::Jitmap { names } = frame.body {
                for (address, name) in names {
                    renumbering.names.insert(address, self.intern_name(name)?);
                }
            }
        }
        capture.rewind()?;
        while let Some(mut frame) = capture.next_frame()? {
            if !matches!(frame.body, Body::Jitmap { .. }) && edit(&mut frame) {
                renumbering.copy(frame, self)?;
            }
        }
        self.header.start_no_later_than(capture.header());
        for time in [capture.header().start, capture.header().end].into_iter().flatten() {
            self.times.include(time, Nanos(0));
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
    fn copy(&mut self, Frame { stamp, body }: Frame<'_>, writer: &mut Writer) -> Result<()> {
        match body {
            Body::Jitmap { .. } => Ok(()),
            Body::Timestamp => writer.timestamp(stamp),
            Body::Sample { tid, stack } => {
                let stack = self.renumber_stack(stack, writer)?;
                writer.sample(stamp, tid.unwrap_or(stamp.pid.into()), stack)
            }
            Body::Trace { tid, entering, stack } => {
                let stack = self.renumber_stack(stack, writer)?;
                writer.trace(stamp, tid, entering, stack)
            }
            Body::Allocation { tid, address, size, stack } => {
                let stack = self.renumber_stack(stack, writer)?;
                writer.allocation(stamp, tid, address, size, stack)
            }
            Body::CounterDefinitions { counters } => {
                let renumbered = counters
                    .map(|counter| {
                        Ok(Counter { id: self.renumber_counter(counter.id, writer)?, ..counter })
                    })
                    .collect::<Result<Vec<_>>>()?;
                writer.define_counters(stamp, &renumbered)
            }
            Body::CounterValues { values } => {
                let renumbered = values
                    .map(|(id, value)| Ok((self.renumber_counter(id, writer)?, value)))
                    .collect::<Result<Vec<_>>>()?;
                writer.set_counters(stamp, &renumbered)
            }
            Body::Map { start, end, offset, inode, path, build_id } => {
                writer.map(stamp, start..end, offset, inode, path, build_id)
            }
            Body::Process { command_line } => writer.process(stamp, command_line),
            Body::Fork { child } => writer.fork(stamp, child),
            Body::Exit => writer.exit(stamp),
            Body::Mark { duration, group, name, message } => {
                writer.mark(stamp, duration, group, name, message)
            }
            Body::Metadata { id, value } => writer.metadata(stamp, id, value),
            Body::Log { severity, domain, message } => writer.log(stamp, severity, domain, message),
            Body::FileChunk { path, is_last, data } => {
                writer.file_chunk(stamp, path, is_last, data)
            }
            Body::Overlay { layer, source, destination } => {
                writer.overlay(stamp, layer, source, destination)
            }
            Body::DbusMessage { bus, too_large, data } => {
                writer.dbus_message(stamp, bus, too_large, data)
            }
        }
    }

    fn renumber_stack(&mut self, stack: Stack<'_>, writer: &mut Writer) -> Result<&[u64]> {
        self.stack.clear();
        for address in stack.iter() {
            // 64-bit writers tag a jitmap address in its high half, and 32-bit writers in its low
            // half. Real code can have the 32-bit tag too, so such an address is kept if it has no
            // name.
            let has_64_bit_tag = address >> 32 == 0xE000_0000;
            let has_32_bit_tag = address >> 28 == 0xE;
            let renumbered =
                if has_64_bit_tag || has_32_bit_tag { self.names.get(&address) } else { None };
            self.stack.push(match renumbered {
                Some(&renumbered) => renumbered,
                None if has_64_bit_tag => writer.intern_name(LOST_NAME)?,
                None => address,
            });
        }
        Ok(&self.stack)
    }

    fn renumber_counter(&mut self, id: CounterId, writer: &mut Writer) -> Result<CounterId> {
        if let Some(&known) = self.counters.get(&id) {
            return Ok(known);
        }
        let new = writer.new_counter_id()?;
        self.counters.insert(id, new);
        Ok(new)
    }
}
