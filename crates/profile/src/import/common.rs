//! The steps that several importers share.

use anyhow::Result;
use syscap_capture::metadata::{Program, RecordingEnd, RecordingInfo, Warning};
use syscap_capture::{
    Event, Frame, Input, SampleOrigin, Sink, Stack, emit_metadata, instruction_address,
};
use syscap_format::{Context, Nanos, Pid, Stamp, Tid};

/// The stamp for data that has no time or process. The time is not 0, which a capture takes for none.
pub const DEFAULT_STAMP: Stamp = Stamp::new(Nanos(1), Pid(1));

/// Returns the decompressed input, and a warning if it ends early.
pub fn read_all(input: &Input) -> Result<(Vec<u8>, Vec<String>)> {
    let (bytes, damage) = syscap_capture::read_whole(input.contents()?)?;
    let warning = damage.map(|error| format!("{error}; all before it was read"));
    Ok((bytes, warning.into_iter().collect()))
}

/// Starts the recording of a file that has only stacks and their totals.
pub fn emit_totals_start(
    sink: &mut impl Sink,
    format_name: &str,
    input: &Input,
    notes: Vec<String>,
) -> Result<()> {
    let recording = RecordingInfo {
        sampler: format_name.into(),
        target: input.name.clone(),
        is_imported: true,
        notes,
        ..RecordingInfo::default()
    };
    emit_metadata(sink, DEFAULT_STAMP, recording)
}

pub fn emit_program(
    sink: &mut impl Sink,
    stamp: Stamp,
    program: Program,
    command_line: &str,
) -> Result<()> {
    emit_metadata(sink, stamp, program)?;
    sink.emit(stamp, Event::CommandLine(command_line.as_bytes()))
}

/// Emits a sample whose stack is given as addresses and context markers.
pub fn emit_sample(
    sink: &mut impl Sink,
    stamp: Stamp,
    tid: Tid,
    words: &[u64],
    is_truncated: bool,
) -> Result<()> {
    emit_sample_with(sink, stamp, tid, words, is_truncated, |_| None)
}

/// Like [`emit_sample`], with a function that gives the frame for an instruction in JIT code.
pub fn emit_sample_with(
    sink: &mut impl Sink,
    stamp: Stamp,
    tid: Tid,
    words: &[u64],
    is_truncated: bool,
    mut jit_frame: impl FnMut(u64) -> Option<Frame>,
) -> Result<()> {
    let mut frames = Vec::with_capacity(words.len() + 1);
    let mut context = Context::User;
    let mut is_leaf = true;
    let mut has_names = is_truncated;
    for &word in words {
        let marker = Context::from_marker(word);
        if marker.is_none() {
            let named = (context == Context::User)
                .then(|| jit_frame(instruction_address(word, is_leaf)))
                .flatten();
            has_names |= named.is_some();
            frames.push(named.unwrap_or(Frame::Native { context, address: word }));
        }
        context = marker.unwrap_or(context);
        is_leaf = marker.is_some();
    }
    frames.extend(is_truncated.then(Frame::truncated));
    let stack = if has_names { Stack::Frames(&frames) } else { Stack::Words(words) };
    sink.emit(stamp, Event::Sample { tid, origin: SampleOrigin::Sampler, stack })
}

/// Emits the importer's warnings, and ends the recording.
pub fn emit_end(sink: &mut impl Sink, stamp: Stamp, warnings: Vec<String>) -> Result<()> {
    for text in warnings {
        emit_metadata(sink, stamp, Warning { text })?;
    }
    emit_metadata(sink, stamp, RecordingEnd::default())
}
