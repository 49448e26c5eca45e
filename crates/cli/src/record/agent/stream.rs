//! Reads the ring of one sampled thread. It stands in for all that perf would tell of its process.

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::{Body, Frame, Pid, Stamp, Tid};
use syscap_rt::agent::{self, DEEPEST, note};
use syscap_rt::event;

use super::endings::Endings;
use crate::capture::extension::Flaw;
use crate::record::modules::MapRecord;
use crate::record::recording::{MAX_DEPTH, Stack};
use crate::record::{Recording, now};
use crate::symbols::UNKNOWN;

pub struct Stream {
    pub pid: Pid,
    tid: Tid,
    /// Whether it told of its process's start, and so lasts as long as that runs one program.
    pub is_first: bool,
    /// Whether it is from a profiler that the program started, beside the recorder's sampler.
    pub is_own: bool,
    /// By the ring's addresses for them.
    labels: HashMap<u64, String>,
    /// The periods that its samples stood for.
    periods: u64,
    addresses: Vec<u64>,
}

impl Stream {
    pub fn new(pid: Pid, tid: Tid, is_own: bool) -> Self {
        let (labels, addresses) = Default::default();
        Self { pid, tid, is_first: false, is_own, labels, periods: 0, addresses }
    }

    /// False for a frame that makes no sense here.
    pub fn take(&mut self, bytes: &[u8], recording: &mut Recording) -> Result<bool> {
        let Some(frame) = Frame::parse(bytes) else { return Ok(false) };
        let time = frame.stamp.time.clamp(recording.started, now());
        let stamp = Stamp::new(time, self.pid);
        match frame.body {
            Body::Sample { stack, .. } => {
                // One for each period, so that all weigh the same, in Sysprof too. A thread cannot
                // have run for longer than the recording has.
                let period =
                    if self.is_own { agent::SHORTEST_OWN_PERIOD } else { recording.period };
                let most = (time.0 - recording.started.0) as u64 / period.max(1) + 2;
                let periods =
                    u64::from(agent::weight(bytes)).min(most.saturating_sub(self.periods));
                self.periods += periods;
                if !self.is_own && agent::is_at_tick(bytes) {
                    recording.count_tick_samples(periods);
                }
                match self.is_own {
                    true => self.own_sample(stamp, stack, periods, recording)?,
                    false => self.sample(stamp, stack, periods, recording)?,
                }
            }
            Body::Jitmap { names, .. } if self.is_own => {
                self.labels
                    .extend(names.map(|(address, name)| (address, name.to_string_lossy().into())));
            }
            // What the recorder's own sampler told of the process is at least as good.
            Body::Map { start, .. }
                if self.is_own
                    && recording
                        .processes
                        .known(self.pid)
                        .is_some_and(|it| it.maps.find(start).is_some()) => {}
            Body::Map { .. } => {
                let Some(map) = MapRecord::of_frame(&frame.body) else { return Ok(false) };
                recording.processes.map_for_thread(&mut recording.writer, stamp, &map)?;
            }
            Body::Process { command_line, .. } => {
                return self.note(stamp, command_line.as_bytes(), recording);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn sample(
        &mut self,
        stamp: Stamp,
        stack: syscap_format::Stack<'_>,
        periods: u64,
        recording: &mut Recording,
    ) -> Result<()> {
        recording.read_generated(self.pid);
        self.addresses.clear();
        self.addresses.extend(stack.iter().take_while(|&it| event::is_code(it)).take(MAX_DEPTH));
        let flaw = if self.addresses.len() >= DEEPEST { Flaw::TooDeep } else { Flaw::NoTables };
        let cut = (self.addresses.len() < stack.len()).then_some(flaw);
        // A sample with a CPU stands for CPU time, but the handler does not ask which.
        (0..periods).try_for_each(|_| {
            let stack = Stack { kernel: &[], user: &self.addresses, cut, guessed_at: None };
            recording.sample(stamp.on_cpu(0), self.tid, stack)
        })
    }

    fn own_sample(
        &mut self,
        stamp: Stamp,
        stack: syscap_format::Stack<'_>,
        periods: u64,
        recording: &mut Recording,
    ) -> Result<()> {
        self.addresses.clear();
        for address in stack.iter().take(MAX_DEPTH) {
            self.addresses.push(match self.labels.get(&address) {
                _ if event::is_code(address) => address,
                Some(name) => recording.named_address(self.pid, name)?,
                None => recording
                    .named_address(self.pid, agent::fixed_name(address).unwrap_or(UNKNOWN))?,
            });
        }
        recording.name_own_stack(stamp, self.tid, &mut self.addresses, false)?;
        (0..periods)
            .try_for_each(|_| Ok(recording.writer.sample(stamp, self.tid, &self.addresses)?))
    }

    fn note(&mut self, stamp: Stamp, text: &[u8], recording: &mut Recording) -> Result<bool> {
        let words: Vec<&[u8]> = text.split(|&byte| byte == note::SEPARATOR).collect();
        let string = |word: &[u8]| {
            crate::text::at_most_bytes(String::from_utf8_lossy(word).into_owned(), 255)
        };
        let Recording { processes, writer, .. } = recording;
        match words[..] {
            [&[kind @ (note::EXEC | note::FORK)], parent, name, ref arguments @ ..] => {
                self.is_first = true;
                // The child of `vfork` or `posix_spawn` is first heard of at its exec.
                let is_new = kind == note::FORK || !processes.is_running(self.pid);
                let parent = string(parent)
                    .parse()
                    .ok()
                    .map(Pid)
                    .filter(|&it| is_new && processes.known(it).is_some());
                if let Some(parent) = parent.filter(|&parent| parent != self.pid) {
                    processes.fork(
                        writer,
                        Stamp::new(stamp.time, parent),
                        parent.into(),
                        self.pid,
                        self.tid,
                    )?;
                }
                if kind == note::EXEC {
                    if !arguments.is_empty() {
                        processes
                            .expect(self.pid, arguments.iter().map(|word| word.to_vec()).collect());
                    }
                    processes.exec(writer, stamp, string(name))?;
                    processes.reach(self.pid);
                }
            }
            [&[note::THREAD], name] => processes.rename(writer, stamp, self.tid, string(name))?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Its thread has ended, or its process has run another program.
    pub fn close(&self, endings: &mut Endings, recording: &mut Recording) {
        if self.is_first {
            endings.watch(self.pid);
        } else if let Some(process) = recording.processes.known(self.pid).filter(|_| !self.is_own) {
            process.threads.remove(&self.tid);
            endings.watch_closely(self.pid);
        }
    }
}
