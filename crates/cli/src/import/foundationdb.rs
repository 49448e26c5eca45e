//! FoundationDB's `profile.bin`: the loaded objects with their program headers, then raw stacks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use syscap_format::{Nanos, Pid, Stamp, Writer};

use crate::address_map::{AddressMap, Mapping};
use crate::capture::extension::{Loss, Program, Recording};
use crate::capture::{Input, TRUNCATED, instruction};
use crate::symbols::{Binary, library_name, open_regular};
use crate::text::counted;

pub const MAGIC: [u8; 8] = 0x101u64.to_le_bytes();

const END_OF_SAMPLE: u64 = u64::MAX;
/// The profiler keeps 256; more than this is no stack.
const DEEPEST_STACK: usize = 4096;
/// The signal handler's own frames are among the first so many.
const HANDLER_DEPTH: usize = 8;
/// The file names no process.
const PID: Pid = Pid(1);
/// Sample times count from here, since a capture takes 0 for no time.
const START: i64 = 1_000_000_000;

struct Object<'a> {
    bias: u64,
    /// Empty for the executable.
    name: &'a [u8],
    /// The offset, address and size in the file of each loaded segment, and whether it holds code.
    segments: Vec<(u64, u64, u64, bool)>,
}

struct Sample<'a> {
    seconds: f64,
    addresses: &'a [[u8; 8]],
    /// False where a full buffer dropped its outer frames.
    is_whole: bool,
}

/// `executable` is the program that was profiled, which the file does not name.
pub fn convert(input: &Input, executable: Option<&Path>, writer: &mut Writer) -> Result<()> {
    let (bytes, mut warnings) = super::read_whole(input)?;
    let mut rest = bytes.get(MAGIC.len()..).unwrap_or_default();
    let cut = "it ends inside its list of loaded objects";
    let period = word(&mut rest).context(cut)?;
    let objects = objects(&mut rest)?.context(cut)?;
    let padding = (bytes.len() - rest.len()).next_multiple_of(8) - (bytes.len() - rest.len());
    let (samples, fragments) = samples(rest.get(padding..).unwrap_or_default().as_chunks().0);

    let stamp = Stamp::new(Nanos(START), PID);
    let name = executable.map_or("[executable]".into(), Path::to_string_lossy);
    let (sampler, event, target) = ("foundationdb".into(), "cpu-clock".into(), name.to_string());
    Recording {
        sampler,
        event,
        period,
        is_cpu_time: true,
        target,
        is_imported: true,
        ..Recording::default()
    }
    .write(writer, stamp)?;
    Program { name: library_name(&name).into(), exec: false, parent: None }.write(writer, stamp)?;
    writer.process(stamp, &*name)?;
    let binaries = write_maps(&objects, executable, writer, &mut warnings)?;

    let is_signal_frame = |address: u64| {
        let found = binaries.0.find(address);
        found.is_some_and(|mapping| {
            binaries.1[mapping.module].is_signal_frame(mapping.offset_of(address))
        })
    };
    let (first, shared) =
        (samples.first().map_or(0.0, |sample| sample.seconds), shared_frames(&samples));
    let mut stack = Vec::new();
    for sample in &samples {
        stack.clear();
        stack.extend(sample.addresses.iter().map(|&address| u64::from_le_bytes(address)));
        let trampoline = stack
            .iter()
            .take(HANDLER_DEPTH)
            .position(|&at| is_signal_frame(instruction(at, false)));
        stack.drain(..trampoline.map_or(shared, |at| at + 1).min(stack.len()));
        stack.extend((!sample.is_whole).then(|| writer.intern_name(TRUNCATED)).transpose()?);
        let time = Nanos(START.saturating_add(((sample.seconds - first) * 1e9).round() as i64));
        writer.sample(Stamp::new(time, PID).on_cpu(0), PID.into(), &stack)?;
    }
    Loss { samples: fragments, ..Loss::default() }.write(writer, stamp)?;
    let cut = samples.iter().filter(|sample| !sample.is_whole).count() as u64;
    warnings.extend((cut > 0).then(|| {
        format!("{} had no end, as when the profiler's buffer is full", counted(cut, "sample"))
    }));
    super::end(warnings, writer, stamp)
}

fn word(bytes: &mut &[u8]) -> Option<u64> {
    bytes.split_off(..8)?.try_into().ok().map(u64::from_le_bytes)
}

fn half_word(bytes: &mut &[u8]) -> Option<u32> {
    bytes.split_off(..4)?.try_into().ok().map(u32::from_le_bytes)
}

/// `None` if the bytes end before the list does.
fn objects<'a>(bytes: &mut &'a [u8]) -> Result<Option<Vec<Object<'a>>>> {
    let mut objects = Vec::new();
    loop {
        let read = match word(bytes) {
            None => None,
            Some(0) => return Ok(Some(objects)),
            Some(1) => word(bytes).zip(half_word(bytes)).and_then(|(bias, len)| {
                objects.push(Object {
                    bias,
                    name: bytes.split_off(..len as usize)?,
                    segments: Vec::new(),
                });
                Some(())
            }),
            Some(2) => half_word(bytes).zip(half_word(bytes)).and_then(|(kind, flags)| {
                let [offset, address, _, size, _, _] = std::array::from_fn(|_| word(bytes));
                let segment = (offset?, address?, size?, flags & libc::PF_X != 0);
                objects
                    .last_mut()
                    .filter(|_| kind == libc::PT_LOAD)
                    .into_iter()
                    .for_each(|it| it.segments.push(segment));
                Some(())
            }),
            Some(tag) => bail!("its list of loaded objects has a record of unknown kind {tag}"),
        };
        if read.is_none() {
            return Ok(None);
        }
    }
}

/// The samples, and the number of pieces that have lost their start. No address looks like a time,
/// whose exponent fills its top bits, so a sample that lacks its end is still told from the next.
fn samples(words: &[[u8; 8]]) -> (Vec<Sample<'_>>, u64) {
    let value = |word: &[u8; 8]| u64::from_le_bytes(*word);
    let is_time = |word: &[u8; 8]| (0x3E..=0x42).contains(&(value(word) >> 56));
    let (mut samples, mut fragments) = (Vec::new(), 0);
    for piece in words.chunk_by(|before, word| value(before) != END_OF_SAMPLE && !is_time(word)) {
        let is_whole = piece.last().is_some_and(|last| value(last) == END_OF_SAMPLE);
        match &piece[..piece.len() - usize::from(is_whole)] {
            [time, addresses @ ..]
                if (is_time(time) || (value(time) == 0 && is_whole))
                    && addresses.len() <= DEEPEST_STACK =>
            {
                samples.push(Sample { seconds: f64::from_le_bytes(*time), addresses, is_whole });
            }
            _ => fragments += 1,
        }
    }
    (samples, fragments)
}

/// Without the C library that ran, the handler's frames are known by being the same in every sample.
fn shared_frames(samples: &[Sample<'_>]) -> usize {
    let mut whole = samples.iter().filter(|sample| sample.is_whole).map(|sample| sample.addresses);
    let Some(first) = whole.next() else { return 0 };
    let differences = whole.filter_map(|other| first.iter().zip(other).position(|(a, b)| a != b));
    differences.min().filter(|&shared| shared <= HANDLER_DEPTH).unwrap_or(0)
}

/// Writes a map for each segment of code. A local file gives names only if its segments are the
/// recorded ones. Returns those files, and where they were.
fn write_maps(
    objects: &[Object<'_>],
    executable: Option<&Path>,
    writer: &mut Writer,
    warnings: &mut Vec<String>,
) -> Result<(AddressMap<usize>, Vec<Binary>)> {
    let (mut places, mut binaries) = (AddressMap::default(), Vec::new());
    for (index, object) in objects.iter().enumerate() {
        let is_executable = index == 0 && object.name.is_empty();
        let path = match executable.filter(|_| is_executable) {
            Some(path) => {
                path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?
            }
            None if is_executable => "[executable]".into(),
            None => OsStr::from_bytes(&object.name[..object.name.len().min(4096)]).into(),
        };
        let local = open_regular(&path)
            .filter(|_| path.is_absolute())
            .and_then(|file| Binary::open(file, &path, None));
        let recorded =
            object.segments.iter().map(|&(offset, address, size, _)| (offset, address, size));
        let local = local.filter(|binary| binary.segments().eq(recorded));
        match executable {
            None if is_executable => {
                warnings.push("the file does not name its executable; give --exe PATH".into())
            }
            Some(_) if is_executable && local.is_none() => {
                bail!("{} is not the build that was profiled", path.display())
            }
            _ => {}
        }
        let inode = local.as_ref().and_then(Binary::metadata).map_or(0, MetadataExt::ino);
        for &(offset, address, size, _) in object.segments.iter().filter(|segment| segment.3) {
            let start = object.bias.wrapping_add(address);
            let (addresses, build_id) =
                (start..start.saturating_add(size), local.as_ref().and_then(Binary::build_id));
            writer.map(
                Stamp::new(Nanos(START), PID),
                addresses.clone(),
                offset,
                inode,
                path.as_os_str().as_bytes(),
                build_id,
            )?;
            if local.is_some() {
                places.insert(Mapping { addresses, offset, module: binaries.len() });
            }
        }
        binaries.extend(local);
    }
    Ok((places, binaries))
}
