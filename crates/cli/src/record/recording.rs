//! The capture in the making: what sources write to.

use std::collections::BTreeMap;

use anyhow::Result;
use syscap_format::{Context, FrameKind, Pid, Stamp, Tid, Writer};

use super::naming::{Code, Embedded, Naming, Request};
use super::now;
use super::processes::Processes;
use crate::capture::extension::{self, End, Flaw, Loss};
use crate::capture::{TRUNCATED, embed, instruction};

/// The most user addresses that one sample keeps. With a kernel stack they still fit a frame.
pub const MAX_DEPTH: usize = 7_900;

/// A sampled stack, each half leaf first.
pub struct Stack<'a> {
    pub kernel: &'a [u64],
    pub user: &'a [u64],
    /// Why it does not reach its root.
    pub cut: Option<Flaw>,
    /// An address whose caller was found without unwind tables.
    pub guessed_at: Option<u64>,
}

pub struct Recording {
    pub writer: Writer,
    pub processes: Processes,
    /// Sources fill in what they know.
    pub end: End,
    naming: Naming,
    loss: Loss,
    unwritten_loss: Loss,
    unwritten_flaws: BTreeMap<(Flaw, String), u64>,
    addresses: Vec<u64>,
}

impl Recording {
    pub fn start(mut writer: Writer, how: &extension::Recording) -> Result<Self> {
        how.write(&mut writer, unowned())?;
        Ok(Self {
            writer,
            processes: Processes::default(),
            end: End::default(),
            naming: Naming::start()?,
            loss: Loss::default(),
            unwritten_loss: Loss::default(),
            unwritten_flaws: BTreeMap::new(),
            addresses: Vec::new(),
        })
    }

    pub fn sample(&mut self, stamp: Stamp, tid: Tid, stack: Stack<'_>) -> Result<()> {
        let Self { writer, naming, addresses, .. } = self;
        let pid = stamp.pid;
        let process = self.processes.get(writer, stamp)?;
        if let Some(time) = process.unnamed_since.take() {
            writer.process(Stamp::new(time, pid), &process.command_line)?;
        }
        if let Some(thread) = process.threads.get_mut(&tid).filter(|thread| !thread.is_written) {
            extension::Thread { tid: tid.0, name: thread.name.clone() }.write(writer, stamp)?;
            thread.is_written = true;
        }

        addresses.clear();
        for (context, half) in [(Context::Kernel, stack.kernel), (Context::User, stack.user)] {
            if !half.is_empty() {
                addresses.push(context.marker());
                addresses.extend_from_slice(half);
            }
            for (depth, &address) in half.iter().enumerate() {
                let (is_leaf, place) = (depth == 0, instruction(address, depth == 0));
                if !process.seen.insert((address, is_leaf)) {
                    continue;
                }
                let code = match (context, process.maps.find(place)) {
                    (Context::Kernel, _) => Code::Kernel(place),
                    (_, Some(mapping)) => {
                        Code::User(mapping.module.clone(), mapping.offset_of(place))
                    }
                    (_, None) => continue,
                };
                naming.request(Request { pid, address, is_leaf, code });
            }
        }
        if stack.cut.is_some() {
            if stack.user.is_empty() {
                addresses.push(Context::User.marker());
            }
            let address = writer.intern_name(TRUNCATED)?;
            addresses.push(address);
            if process.seen.insert((address, true)) {
                naming.request(Request { pid, address, is_leaf: true, code: Code::Truncated });
            }
        }

        let outermost = stack.user.last().map_or(0, |&it| instruction(it, stack.user.len() == 1));
        let flaws =
            [stack.cut.map(|cut| (cut, outermost)), stack.guessed_at.map(|at| (Flaw::Guessed, at))];
        for (flaw, at) in flaws.into_iter().flatten() {
            *self.unwritten_flaws.entry((flaw, process.library_at(at).to_owned())).or_default() +=
                1;
        }
        Ok(writer.sample(stamp, tid, addresses)?)
    }

    pub fn lose(&mut self, loss: Loss) {
        self.loss.add(loss);
        self.unwritten_loss.add(loss);
    }

    /// Samples kept and lost so far.
    pub fn progress(&self) -> (u64, u64) {
        (self.writer.counts().get(FrameKind::Sample), self.loss.samples)
    }

    /// Does what waits on the sources, once they have all been drained.
    pub fn settle(&mut self) -> Result<()> {
        self.naming.send();
        self.processes.settle_execs(&mut self.writer, false)
    }

    /// Puts all that is known so far on disk.
    pub fn flush(&mut self) -> Result<()> {
        self.processes.forget_exited();
        let files = self.naming.flush()?;
        self.write_out(files, unowned())
    }

    /// Completes the capture. `keep_waiting` is asked now and then while names are being found.
    pub fn finish(mut self, keep_waiting: impl FnMut() -> bool) -> Result<()> {
        let stamp = unowned();
        self.processes.settle_execs(&mut self.writer, true)?;
        self.end.write(&mut self.writer, stamp)?;
        self.write_out(Vec::new(), stamp)?;
        let files = self.naming.finish(keep_waiting)?;
        self.write_out(files, stamp)
    }

    fn write_out(&mut self, files: Vec<Embedded>, stamp: Stamp) -> Result<()> {
        let loss = std::mem::take(&mut self.unwritten_loss);
        if loss != Loss::default() {
            loss.write(&mut self.writer, stamp)?;
        }
        for ((flaw, library), count) in std::mem::take(&mut self.unwritten_flaws) {
            extension::Stacks { flaw, library, count }.write(&mut self.writer, stamp)?;
        }
        for (path, bytes) in files {
            embed(&mut self.writer, stamp, path, &bytes)?;
        }
        self.writer.timestamp(stamp)?;
        Ok(self.writer.flush()?)
    }
}

/// Now, and in no process.
fn unowned() -> Stamp {
    Stamp::new(now(), Pid::NONE)
}
