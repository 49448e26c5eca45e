//! Turns the addresses of a stack into typed frames, and requests their symbols.
//!
//! A frame in JIT code becomes a script frame at once, because the runtime may later put other code
//! at the same address. All other frames keep their addresses, and the symbolizer thread resolves
//! each address once.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use foldhash::HashMap;
use syscap_capture::metadata::StackFlaw;
use syscap_capture::{Event, Frame, SampleOrigin, Stack, UNKNOWN, instruction_address};
use syscap_format::{Context, Pid, Stamp, Tid};
use syscap_rt::event::is_code;
use syscap_rt::label::Label;
use syscap_rt::script::NOT_READ;
use syscap_symbols::Module;
use syscap_symbols::address_map::Mapping;

use super::SourceContext;
use crate::processes::{StackAddress, TrackedProcess, library_at};
use crate::symbolizer::SymbolizerThread;

/// The limit on the user frames of a stack. With a kernel stack, they still fit in a capture frame.
pub const MAX_DEPTH: usize = 7_900;

/// The limit on a process's unresolved JIT addresses. A runtime without a perf map resolves none.
const MAX_UNRESOLVED_JIT_ADDRESSES: usize = 1 << 20;

/// The addresses of a sample. Both halves are leaf first.
#[derive(Clone, Copy)]
pub struct SampledStack<'a> {
    pub kernel: &'a [u64],
    pub user: &'a [u64],
    /// The script frames and markers for which `user` has words in place of addresses.
    pub script_frames: Option<&'a HashMap<u64, Frame>>,
    /// The reason why the stack does not reach the root of its thread.
    pub truncation: Option<StackFlaw>,
    /// An address whose caller was found without unwind tables.
    pub guessed_at: Option<u64>,
}

/// A sample that is ready to be emitted, but whose outer callers may still prove unreliable.
pub struct InferredSample {
    pub stamp: Stamp,
    tid: Tid,
    frames: Vec<Frame>,
    /// The number of frames that are certain.
    proven_len: usize,
    /// The reason why even the inferred callers do not reach the root.
    truncation: Option<StackFlaw>,
    /// The library of the outermost frame that is certain.
    library: String,
}

impl SourceContext {
    /// Emits a sample that the recording's sampler took.
    pub fn emit_sample(&mut self, stamp: Stamp, tid: Tid, stack: SampledStack<'_>) -> Result<()> {
        let stamp = self.build_frames(stamp, tid, stack)?;
        if stack.script_frames.is_some() && is_script_unread(stack.user) {
            self.count_script_flaw(StackFlaw::ScriptNotRead, stamp.pid);
        }
        if let Some(flaw) = stack.truncation {
            let library = self.outermost_library(stamp.pid, stack.user);
            self.counts.add_flaw(flaw, library);
        }
        self.sink.emit(stamp, sample_event(tid, &self.frames))
    }

    /// Prepares a sample of which only the first `proven_len` user addresses are certain. Its
    /// symbols are requested at once, because the process may be gone when the sample is emitted.
    pub fn prepare_inferred(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        stack: SampledStack<'_>,
        proven_len: usize,
    ) -> Result<InferredSample> {
        Ok(InferredSample {
            stamp: self.build_frames(stamp, tid, stack)?,
            tid,
            frames: self.frames.clone(),
            proven_len: stack.kernel.len() + proven_len,
            truncation: stack.truncation,
            library: self.outermost_library(stamp.pid, &stack.user[..proven_len]),
        })
    }

    /// Emits a prepared sample. Unless it `is_trusted`, it is truncated before its inferred callers.
    pub fn emit_inferred(&mut self, mut sample: InferredSample, is_trusted: bool) -> Result<()> {
        let flaw = if is_trusted {
            sample.truncation.unwrap_or(StackFlaw::Inferred)
        } else {
            sample.frames.truncate(sample.proven_len);
            sample.frames.push(Frame::truncated());
            StackFlaw::TooDeep
        };
        self.counts.add_flaw(flaw, sample.library);
        self.emit(sample.stamp, sample_event(sample.tid, &sample.frames))
    }

    /// Prepares a user stack that is not a sample of the sampler's: announces its thread, requests
    /// its symbols, and replaces its frames in JIT code.
    pub fn resolve_stack(&mut self, stamp: Stamp, tid: Tid, frames: &mut [Frame]) -> Result<()> {
        if let Some(process) = self.processes.get_mut(stamp.pid) {
            process.data.announce_thread(&mut self.sink, stamp, tid)?;
            resolve_frames(&mut self.symbolizer, stamp.pid, process, frames);
        }
        Ok(())
    }

    /// Types and completes the name that a script walker gave to a frame of `pid`.
    pub fn script_frame(&mut self, pid: Pid, name: &[u8]) -> Frame {
        self.script_names.frame(pid, name)
    }

    /// Counts a sample of `pid` whose script frames have a flaw.
    pub fn count_script_flaw(&mut self, flaw: StackFlaw, pid: Pid) {
        let language =
            self.processes.get(pid).and_then(|process| process.data.interpreter.language);
        self.counts
            .add_flaw(flaw, language.map_or("script".into(), |language| language.to_string()));
    }

    /// Requests the symbol of a return address in `mapping`, which the process may have unmapped.
    pub fn resolve_call(&mut self, pid: Pid, address: u64, mapping: &Mapping<Arc<Module>>) {
        self.symbolizer.request_user(pid, StackAddress { address, is_leaf: false }, mapping);
    }

    /// Resolves JIT code that its runtime listed only after it was sampled. Java lists it at exit.
    pub(super) fn resolve_late_jit_code(&mut self, is_last_chance: bool) {
        let not_before = self.processes.start_unix_time();
        for (pid, process) in self.processes.iter_mut() {
            let (maps, state) = process.maps_and_data();
            if state.unresolved_jit.is_empty() {
                continue;
            }
            state.jit.catch_up(pid, not_before, is_last_chance || state.exit_time.is_some());
            state.unresolved_jit.retain(|&address| {
                let function = state.jit.functions.find(address.instruction());
                let Some((function, mapping)) = function.zip(maps.find(address.instruction()))
                else {
                    return true;
                };
                let name = function.module.frame.name().unwrap_or_default();
                self.symbolizer.request_jit(pid, address, mapping, name.into());
                false
            });
        }
    }

    /// Puts the frames of a sample into `self.frames`. Returns the stamp to emit it with.
    fn build_frames(
        &mut self,
        mut stamp: Stamp,
        tid: Tid,
        stack: SampledStack<'_>,
    ) -> Result<Stamp> {
        // A sample that waited in its ring must not precede the segment's mappings.
        stamp.time = stamp.time.max(self.segment.start_time);
        let process = self.processes.updater(&mut self.sink).into_process(stamp)?;
        process.data.announce_thread(&mut self.sink, stamp, tid)?;

        self.frames.clear();
        self.frames.extend(stack.kernel.iter().copied().map(Frame::kernel));
        match stack.script_frames {
            None => self.frames.extend(stack.user.iter().copied().map(Frame::user)),
            Some(script_frames) => {
                self.frames.extend(mixed_frames(stack.user, script_frames, process))
            }
        }
        let (kernel, user) = self.frames.split_at_mut(stack.kernel.len());
        resolve_frames(&mut self.symbolizer, stamp.pid, process, kernel);
        resolve_frames(&mut self.symbolizer, stamp.pid, process, user);
        if let Some(&Frame::Native { context: Context::User, address }) = self.frames.first()
            && let Some(mapping) = process.maps().find(address)
        {
            self.symbolizer.count_leaf(address, mapping);
        }
        if stack.truncation.is_some() {
            self.frames.push(Frame::truncated());
        }
        if let Some(address) = stack.guessed_at
            && !process.data.has_jit_code
        {
            self.counts.add_flaw(StackFlaw::Guessed, library_at(process, address).to_owned());
        }
        Ok(stamp)
    }

    fn outermost_library(&self, pid: Pid, stack: &[u64]) -> String {
        let outermost = stack.iter().rfind(|&&word| is_code(word));
        let outermost = outermost.map_or(0, |&last| instruction_address(last, stack.len() == 1));
        let process = self.processes.get(pid);
        process.map_or(UNKNOWN, |process| library_at(process, outermost)).to_owned()
    }
}

/// Whether the script walker failed for the stack that has these words.
fn is_script_unread(words: &[u64]) -> bool {
    static WORD: LazyLock<u64> =
        LazyLock::new(|| Label { function: NOT_READ.as_bytes(), file: b"", line: 0 }.address());
    words.contains(&WORD)
}

/// Types the words of a stack that may have script frames. Python's trampolines, which a user can turn on,
/// would repeat those frames, and are left out.
pub fn mixed_frames<'a>(
    words: &'a [u64],
    script_frames: &'a HashMap<u64, Frame>,
    process: &'a TrackedProcess,
) -> impl Iterator<Item = Frame> + 'a {
    let may_repeat = process.data.has_jit_code && !script_frames.is_empty();
    let is_repeat = move |word: u64| {
        may_repeat
            && process
                .data
                .jit
                .functions
                .find(word)
                .is_some_and(|function| function.module.is_trampoline)
    };
    words.iter().filter(move |&&word| !is_repeat(word)).map(|&word| {
        if is_code(word) {
            return Frame::user(word);
        }
        script_frames.get(&word).cloned().unwrap_or_else(|| Frame::from_name(UNKNOWN))
    })
}

fn sample_event(tid: Tid, frames: &[Frame]) -> Event<'_> {
    Event::Sample { tid, origin: SampleOrigin::Sampler, stack: Stack::Frames(frames) }
}

/// Requests the symbols of the addresses that are new to `process`, and replaces the frames in JIT
/// code. `frames` is either the kernel half or the user half of a stack.
fn resolve_frames(
    symbolizer: &mut SymbolizerThread,
    pid: Pid,
    process: &mut TrackedProcess,
    frames: &mut [Frame],
) {
    let (maps, state) = process.maps_and_data();
    for (depth, frame) in frames.iter_mut().enumerate() {
        let Frame::Native { context, address } = *frame else { continue };
        let address = StackAddress { address, is_leaf: depth == 0 };
        let instruction = address.instruction();
        if !state.requested.contains(&address) {
            if context == Context::Kernel {
                symbolizer.request_kernel(pid, address);
            } else if let Some(mapping) = maps.find(instruction) {
                symbolizer.request_user(pid, address, mapping);
            } else {
                continue;
            }
            state.requested.insert(address);
        }

        let is_jit_code = state.has_jit_code
            && context != Context::Kernel
            && maps.find(instruction).is_some_and(|mapping| mapping.module.is_generated());
        if !is_jit_code {
            continue;
        }
        if let Some(function) = state.jit.functions.find(instruction) {
            *frame = function.module.frame.clone();
        } else if state.unresolved_jit.len() < MAX_UNRESOLVED_JIT_ADDRESSES {
            state.unresolved_jit.insert(address);
        }
    }
}
