//! Imports the `profile.bin` files of FoundationDB's built-in profiler.

mod file;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use file::{LoadedObject, LoadedSegment, ProfileFile, Sample};
use syscap_base::text::{file_name, pluralize};
use syscap_capture::metadata::{Loss, Program, RecordingInfo};
use syscap_capture::{Event, Input, MappedCode, Sink, emit_metadata, instruction_address};
use syscap_format::{Nanos, Pid, Stamp};
use syscap_symbols::address_map::{AddressMap, Mapping};
use syscap_symbols::{Binary, BinaryStore, Identity};

use super::common;

/// The frames of the profiler's signal handler are among this many innermost frames.
const MAX_HANDLER_DEPTH: usize = 8;
const MAX_PATH_BYTES: usize = 4096;
/// The file names no process, so the capture gets a made-up pid. Times count from one second, since a
/// capture takes 0 for no time.
const START: Stamp = Stamp::new(Nanos(1_000_000_000), Pid(1));
const UNKNOWN_EXECUTABLE: &str = "[executable]";

pub fn detect(start: &[u8]) -> bool {
    start.starts_with(&file::MAGIC)
}

/// `executable` is the program that was profiled, which the file does not name.
pub fn import(input: &Input, executable: Option<&Path>, sink: &mut impl Sink) -> Result<()> {
    let (bytes, mut warnings) = common::read_all(input)?;
    let file = ProfileFile::parse(&bytes)?;

    let path = executable.map_or(UNKNOWN_EXECUTABLE.into(), Path::to_string_lossy);
    let recording = RecordingInfo {
        sampler: "foundationdb".into(),
        event: "cpu-clock".into(),
        period: file.period,
        is_cpu_time: true,
        target: path.to_string(),
        is_imported: true,
        ..RecordingInfo::default()
    };
    emit_metadata(sink, START, recording)?;
    let program = Program { name: file_name(&path).into(), ..Program::default() };
    common::emit_program(sink, START, program, &path)?;
    let binaries = emit_mappings(&file.objects, executable, sink, &mut warnings)?;
    emit_samples(&file.samples, &binaries, sink)?;
    emit_metadata(sink, START, Loss { samples: file.fragments, ..Loss::default() })?;

    let truncated = file.samples.iter().filter(|sample| sample.is_truncated).count() as u64;
    if truncated > 0 {
        let samples = pluralize(truncated, "sample");
        warnings.push(format!("{samples} had no end, as when the profiler's buffer is full"));
    }
    common::emit_end(sink, START, warnings)
}

/// Emits a mapping for each segment of code. Returns the mappings of the files that are on this machine.
/// A local file counts as the recorded one only if it has the recorded segments.
fn emit_mappings(
    objects: &[LoadedObject<'_>],
    executable: Option<&Path>,
    sink: &mut impl Sink,
    warnings: &mut Vec<String>,
) -> Result<AddressMap<Arc<Binary>>> {
    let mut store = BinaryStore::default();
    let mut binaries = AddressMap::default();
    for (index, object) in objects.iter().enumerate() {
        let is_executable = index == 0 && object.name.is_empty();
        let path: PathBuf = if !is_executable {
            OsStr::from_bytes(&object.name[..object.name.len().min(MAX_PATH_BYTES)]).into()
        } else if let Some(path) = executable {
            path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?
        } else {
            warnings.push("the file does not name its executable; give --exe PATH".into());
            UNKNOWN_EXECUTABLE.into()
        };
        let segments = object.segments.iter().map(|loaded| loaded.segment).collect();
        let binary = store.find_recorded(&path, Identity::Segments(segments));
        if is_executable && executable.is_some() && binary.is_none() {
            bail!("{} is not the build that was profiled", path.display());
        }

        for LoadedSegment { segment, .. } in object.segments.iter().filter(|loaded| loaded.is_code)
        {
            let start = object.bias.wrapping_add(segment.address);
            let addresses = start..start.saturating_add(segment.file_size);
            let code = MappedCode {
                addresses: addresses.clone(),
                offset: segment.offset,
                inode: binary.as_deref().and_then(Binary::metadata).map_or(0, MetadataExt::ino),
                path: path.as_os_str().as_bytes(),
                build_id: binary.as_deref().and_then(Binary::build_id),
            };
            sink.emit(START, Event::Map(code))?;
            if let Some(binary) = &binary {
                binaries.insert(Mapping {
                    addresses,
                    offset: segment.offset,
                    module: binary.clone(),
                });
            }
        }
    }
    Ok(binaries)
}

/// Emits the samples, without the frames of the signal handler that took them.
fn emit_samples(
    samples: &[Sample<'_>],
    binaries: &AddressMap<Arc<Binary>>,
    sink: &mut impl Sink,
) -> Result<()> {
    let is_signal_frame = |&return_address: &u64| {
        let address = instruction_address(return_address, false);
        binaries
            .find(address)
            .is_some_and(|mapping| mapping.module.is_signal_frame(mapping.offset_of(address)))
    };
    let first_seconds = samples.first().map_or(0.0, |sample| sample.seconds);
    let guessed_handler_depth = guess_handler_depth(samples);
    let mut addresses = Vec::new();
    for sample in samples {
        addresses.clear();
        addresses.extend(sample.addresses.iter().map(|&address| u64::from_le_bytes(address)));
        let signal_frame = addresses.iter().take(MAX_HANDLER_DEPTH).position(is_signal_frame);
        let handler_depth = signal_frame.map_or(guessed_handler_depth, |index| index + 1);
        let stack = addresses.get(handler_depth..).unwrap_or_default();

        let elapsed_nanos = ((sample.seconds - first_seconds) * 1e9).round() as i64;
        let time = Nanos(START.time.0.saturating_add(elapsed_nanos));
        let stamp = Stamp::new(time, START.pid).on_cpu(0);
        common::emit_sample(sink, stamp, START.pid.into(), stack, sample.is_truncated)?;
    }
    Ok(())
}

/// Without the C library that ran, the signal frame cannot be recognized. The handler's frames are then
/// taken to be the innermost ones that all samples share.
fn guess_handler_depth(samples: &[Sample<'_>]) -> usize {
    let mut stacks =
        samples.iter().filter(|sample| !sample.is_truncated).map(|sample| sample.addresses);
    let Some(first) = stacks.next() else { return 0 };
    let first_differences =
        stacks.filter_map(|other| first.iter().zip(other).position(|(a, b)| a != b));
    first_differences.min().filter(|&depth| depth <= MAX_HANDLER_DEPTH).unwrap_or(0)
}
