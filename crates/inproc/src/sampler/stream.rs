//! Sends one thread's samples, with the mappings, label names and notes that the reader needs to
//! interpret them.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use syscap_rt::agent::{self, KernelLabel, MAX_NATIVE_FRAMES, note};
use syscap_rt::event::{self, Origin};
use syscap_rt::label::{self, Label};
use syscap_rt::ring::Header;
use syscap_rt::script::{NativeStack, ScriptStack, ScriptWalker};
use syscap_rt::unwind::Registers;

use super::kernel_call::FinishedCall;
use super::{Route, SamplerConfig};
use crate::ring::Ring;
use crate::stack::{Caller, LoadedCode, SentMappings, Walker};
use crate::sys::{self, now, thread_name, until_nul};
use crate::{link, local, script};

/// The size of a ring, which holds several seconds of typical stacks. Each thread uses twice this
/// much address space.
const RING_SIZE: u32 = 256 << 10;
const MAX_NOTE_BYTES: usize = 60_000;
/// The number of periods to wait before trying again to create a ring.
const RETRY_PERIODS: u64 = 64;

/// The sampling periods that passed while their threads were paused.
pub static PAUSED_PERIODS: AtomicU64 = AtomicU64::new(0);

/// The time and the weight of a sample.
#[derive(Clone, Copy)]
struct SampleInfo {
    time: i64,
    periods: u64,
    is_at_tick: bool,
}

pub struct SampleStream {
    pub config: SamplerConfig,
    /// The ring, which is created on first use, because most threads of some programs are never
    /// sampled.
    ring: Option<(Ring, Origin)>,
    /// The periods that were lost because there was no ring.
    unsent_periods: u64,
    /// The value of `unsent_periods` at which the thread next tries to create a ring.
    retry_at_periods: u64,
    walker: Walker,
    script_walker: Option<ScriptWalker>,
    /// The thread name that was last sent.
    name: [u8; 16],
    mappings: SentMappings,
    /// A cache of the addresses of labels whose names have been sent.
    sent_labels: [u64; 256],
    /// The label that becomes the leaf of the next sample.
    kernel_label: Option<u64>,
}

impl SampleStream {
    pub(super) const fn new(config: SamplerConfig) -> Self {
        Self {
            config,
            sent_labels: [0; 256],
            kernel_label: None,
            ring: None,
            unsent_periods: 0,
            retry_at_periods: 0,
            walker: Walker::new(),
            script_walker: None,
            name: [0; 16],
            mappings: SentMappings::EMPTY,
        }
    }

    /// Sends a note of `kind` that announces a new process or program.
    pub fn announce_process<'a>(
        &mut self,
        kind: u8,
        parent: i32,
        time: i64,
        arguments: impl Iterator<Item = &'a [u8]>,
    ) {
        let mut digits = [0; 10];
        for (power, digit) in (0..).zip(digits.iter_mut().rev()) {
            *digit = b'0' + (parent as u32 / 10u32.pow(power) % 10) as u8;
        }
        let name = thread_name();
        // The closure shortens the arguments' lifetime to that of the local buffers.
        let arguments = arguments.map(|argument| -> &[u8] { argument });
        self.send_note(kind, time, [&digits[..], until_nul(&name)].into_iter().chain(arguments));
    }

    /// Marks the next sample as time in the kernel, which was spent in `call` or else in no system call.
    #[inline(never)]
    pub(super) fn label_next_sample(&mut self, call: Option<&FinishedCall>) {
        const MAX_NAME_BYTES: usize = 400;
        let mut link = [0; MAX_NAME_BYTES];
        let mut name = [0; MAX_NAME_BYTES];
        let len = call.map_or(KernelLabel::NoCall, |call| call.label(&mut link)).write(&mut name);
        let function = name.get(..len).unwrap_or_default();
        self.kernel_label = self.send_label_name(&Label { function, file: b"", line: 0 }, now());
    }

    /// Sends a sample of the interrupted thread. This uses many pages of the handler's stack.
    pub(super) fn sample(&mut self, registers: Registers, periods: u64, is_at_tick: bool) {
        let labels = (self.config.label_stack)();
        if labels.is_some_and(|labels| labels.pause_count.load(Relaxed) > 0) {
            PAUSED_PERIODS.fetch_add(periods, Relaxed);
            return;
        }
        let info = SampleInfo { time: now(), periods, is_at_tick };
        let caller = Caller::interrupted(registers);
        let name = thread_name();
        if name != self.name
            && self.send_note(note::THREAD, info.time, [until_nul(&name)].into_iter())
        {
            self.name = name;
        }
        let is_sent = self.ring().is_some()
            && (!self.config.has_native || self.walker.prepare())
            && match labels
                .filter(|labels| self.config.has_labels && labels.depth.load(Relaxed) > 0)
            {
                Some(labels) => self.sample_labels(&caller, labels, info),
                None if script::has_interpreter() => self.sample_script(&caller, info),
                None if self.config.has_native => self.sample_native(&caller, info),
                None => self.send_stack([agent::NO_LABEL].into_iter(), 1, info),
            };
        self.kernel_label = None;
        if is_sent {
            return;
        }
        match &self.ring {
            Some((ring, _)) => _ = ring.header().dropped.fetch_add(periods, Relaxed),
            None => self.unsent_periods += periods,
        }
    }

    #[inline(never)]
    fn sample_native(&mut self, caller: &Caller, info: SampleInfo) -> bool {
        let mut stack = [0; MAX_NATIVE_FRAMES + 1];
        let code = LoadedCode::default();
        let depth = self.walker.walk_into(caller, &code, &mut stack, true, |_, _| {});
        self.send_mappings(&code, &stack[..depth], info.time)
            && self.send_stack(stack.iter().copied(), depth, info)
    }

    #[inline(never)]
    fn sample_script(&mut self, caller: &Caller, info: SampleInfo) -> bool {
        let walker = self.script_walker.or_else(script::new_walker);
        let Some((mut walker, Origin { pid, tid, .. })) =
            walker.zip(self.ring.as_ref().map(|ring| ring.1))
        else {
            return self.sample_native(caller, info);
        };
        let registers = &caller.registers;
        let thread = script::own_thread(pid, tid, registers.sp(), Some(registers));
        let mut script_stack = ScriptStack::new();
        let mut are_names_sent = true;
        script::walk(&mut walker, &thread, Header::SAMPLER, &mut script_stack, &mut |label| {
            let address = self.send_label_name(label, info.time);
            are_names_sent &= address.is_some();
            address.unwrap_or(0)
        });
        self.script_walker = Some(walker);

        let code = LoadedCode::default();
        let mut addresses = [0; MAX_NATIVE_FRAMES + 1];
        let mut sps = [0; MAX_NATIVE_FRAMES];
        let depth =
            self.walker.walk_into(caller, &code, &mut addresses, true, |index, sp| sps[index] = sp);
        let addresses = &addresses[..depth];
        let reaches_root = addresses.last() != Some(&event::TRUNCATED);
        let stack_pointers = &sps[..depth - usize::from(!reaches_root)];
        let native = NativeStack { addresses, stack_pointers, reaches_root };
        let depth = depth + script_stack.len();
        let merged =
            script_stack.merge(&native, &code, |address| Some(code.segment(address)?.addresses));
        are_names_sent
            && self.send_mappings(&code, addresses, info.time)
            && self.send_stack(merged, depth, info)
    }

    #[inline(never)]
    fn sample_labels(&mut self, caller: &Caller, stack: &label::Stack, info: SampleInfo) -> bool {
        let code = LoadedCode::default();
        let time = info.time;
        let mut native = [0; MAX_NATIVE_FRAMES + 1];
        let mut sps = [0; MAX_NATIVE_FRAMES];
        let mut depth = 0;
        if self.config.has_native {
            depth = self
                .walker
                .walk_into(caller, &code, &mut native, true, |index, sp| sps[index] = sp);
        }
        let native = &native[..depth];
        let frames = native.iter().take_while(|&&address| address != event::TRUNCATED).count();
        let sps = &sps[..frames.min(MAX_NATIVE_FRAMES)];

        // The first entry is reserved for the marker of labels that did not fit.
        let mut labels = [(0, 0); label::CAPACITY + 1];
        let mut count = 1;
        // SAFETY: this code runs in the signal handler that interrupted the label stack's thread.
        for (label, sp) in unsafe { stack.labels() }.take(label::CAPACITY) {
            let Some(address) = self.send_label_name(&label, time) else { return false };
            labels[count] = (address, sp);
            count += 1;
        }
        labels[0] = (agent::MORE_LABELS, labels[1].1);
        let labels = &labels[usize::from(!stack.has_overflowed())..count];
        self.send_mappings(&code, native, time)
            && self.send_stack(label::interleave(native, sps, labels), depth + labels.len(), info)
    }

    fn send_stack(
        &mut self,
        stack: impl Iterator<Item = u64>,
        depth: usize,
        info: SampleInfo,
    ) -> bool {
        let depth = depth + usize::from(self.kernel_label.is_some());
        let stack = self.kernel_label.into_iter().chain(stack);
        self.send(event::THREAD_STACK_OFFSET + 8 * depth, info.time, |buffer, origin| {
            for (index, address) in stack.take(depth).enumerate() {
                event::put(buffer, event::THREAD_STACK_OFFSET + 8 * index, &address.to_ne_bytes());
            }
            let len = event::encode_thread_stack(buffer, origin, None, depth);
            agent::set_weight(buffer, info.periods.try_into().unwrap_or(u16::MAX), info.is_at_tick);
            Some(len)
        })
    }

    /// Sends the label's name, unless it is known to have been sent. Returns the label's address,
    /// or `None` if the ring is full.
    fn send_label_name(&mut self, label: &Label<'_>, time: i64) -> Option<u64> {
        let address = label.address();
        let slot = address as usize % self.sent_labels.len();
        if self.sent_labels[slot] != address {
            let is_sent = self.send(label::MAX_NAME_FRAME_LEN, time, |buffer, origin| {
                Some(label.encode_name(buffer, origin, address))
            });
            if !is_sent {
                return None;
            }
            self.sent_labels[slot] = address;
        }
        Some(address)
    }

    /// Ends the ring, and resets the stream for another thread.
    pub(super) fn close(&mut self) {
        if let Some((ring, origin)) = &mut self.ring {
            ring.send(event::HEADER_LEN, |buffer| {
                Some(event::encode_end(buffer, Origin { time: now(), ..*origin }))
            });
        }
        if self.config.route == Route::Local && self.ring.is_none() {
            local::UNSENT_PERIODS.fetch_add(self.unsent_periods, Relaxed);
        }
        *self = Self::new(self.config);
    }

    /// Sends the mappings of the addresses in `stack` that the reader does not know yet. Returns
    /// false if the ring is full.
    fn send_mappings(&mut self, code: &LoadedCode, stack: &[u64], time: i64) -> bool {
        let mut last = 0..0;
        let Some((ring, origin)) = &mut self.ring else { return false };
        let mut instructions =
            stack.iter().enumerate().filter(|(_, address)| **address != event::TRUNCATED);
        instructions.all(|(depth, address)| {
            let address = address.wrapping_sub(u64::from(depth > 0));
            last.contains(&address) || {
                let range = self.mappings.send_if_new(code, address, |write| {
                    ring.send(SentMappings::MAX_FRAME_LEN, |buffer| {
                        Some(write(buffer, Origin { time, ..*origin }))
                    })
                });
                range.map(|range| last = range).is_some()
            }
        })
    }

    fn send_note<'a>(
        &mut self,
        kind: u8,
        time: i64,
        fields: impl Iterator<Item = &'a [u8]>,
    ) -> bool {
        // Under a limit on address space, the ring may be smaller than the longest note.
        let max_len =
            self.ring().map_or(0, |(ring, _)| MAX_NOTE_BYTES.min(ring.size() as usize / 4));
        self.send(agent::NOTE_TEXT_OFFSET + max_len + 8, time, |buffer, origin| {
            let fields =
                fields.flat_map(|word| [note::SEPARATOR].into_iter().chain(word.iter().copied()));
            let slots = buffer[agent::NOTE_TEXT_OFFSET..].iter_mut().take(max_len);
            let len = slots
                .zip([kind].into_iter().chain(fields))
                .map(|(slot, byte)| *slot = byte)
                .count();
            Some(agent::finish_note(buffer, origin, len))
        })
    }

    fn send(
        &mut self,
        max_len: usize,
        time: i64,
        write: impl FnOnce(&mut [u8], Origin) -> Option<usize>,
    ) -> bool {
        self.ring().is_some_and(|(ring, origin)| {
            ring.send(max_len, |buffer| write(buffer, Origin { time, ..*origin }))
        })
    }

    /// The thread's ring, which this creates if necessary.
    fn ring(&mut self) -> Option<&mut (Ring, Origin)> {
        let lost = self.unsent_periods;
        if self.ring.is_none() && lost >= self.retry_at_periods {
            self.retry_at_periods = lost + RETRY_PERIODS;
            let pid = sys::pid();
            let tid = sys::tid();
            // Labels and script frames make samples larger, and their names must be sent too.
            let size = if self.config.has_labels || script::has_interpreter() {
                4 * RING_SIZE
            } else {
                RING_SIZE
            };
            let ring = match self.config.route {
                Route::Agent => link::offer_ring(tid, size, Header::SAMPLER),
                Route::Recorder => link::offer_ring(tid, size, Header::SELF_PROFILER),
                Route::Local => local::open_ring(tid, size, Header::SELF_PROFILER),
            };
            if ring.as_ref().is_err_and(|&failure| failure == link::Failure::Temporary)
                && self.config.route == Route::Agent
                && lost > 0
            {
                let reason = b"it ran out of address space or file descriptors; raise `ulimit -v` or `ulimit -n`";
                crate::preload::warn(Header::SAMPLER, [b" is missing samples: ", reason]);
            }
            let ring = ring.ok()?;
            ring.header().dropped.store(lost, Relaxed);
            ring.mapping().exclude_from_fork();
            self.ring = Some((ring, Origin { time: 0, pid, tid }));
        }
        self.ring.as_mut()
    }
}
