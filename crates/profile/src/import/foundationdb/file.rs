//! Parses FoundationDB's `profile.bin`: the loaded objects with their program headers, then raw stacks.

use anyhow::{Context, Result, bail};
use syscap_symbols::Segment;

pub const MAGIC: [u8; 8] = 0x101_u64.to_le_bytes();

/// The tags of the records in the list of loaded objects.
const END_OF_OBJECTS: u64 = 0;
const OBJECT: u64 = 1;
const PROGRAM_HEADER: u64 = 2;

const END_OF_SAMPLE: u64 = u64::MAX;
/// FoundationDB's profiler keeps 256 frames, so a much longer run of words is not a stack.
const MAX_STACK_DEPTH: usize = 4096;
const ENDS_EARLY: &str = "it ends inside its list of loaded objects";

pub struct ProfileFile<'a> {
    /// The nanoseconds of CPU time between samples.
    pub period: u64,
    pub objects: Vec<LoadedObject<'a>>,
    pub samples: Vec<Sample<'a>>,
    /// The number of samples that lack their start, and so cannot be read.
    pub fragments: u64,
}

pub struct LoadedObject<'a> {
    /// The difference between the object's addresses in memory and those in its file.
    pub bias: u64,
    /// The object's path, which is empty for the executable.
    pub name: &'a [u8],
    pub segments: Vec<LoadedSegment>,
}

pub struct LoadedSegment {
    pub segment: Segment,
    pub is_code: bool,
}

pub struct Sample<'a> {
    pub seconds: f64,
    /// The little-endian addresses, leaf first.
    pub addresses: &'a [[u8; 8]],
    /// Whether the sample lacks its outer frames, which the profiler drops when its buffer is full.
    pub is_truncated: bool,
}

impl<'a> ProfileFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut rest = bytes.get(MAGIC.len()..).unwrap_or_default();
        let period = read_u64(&mut rest).context(ENDS_EARLY)?;
        let objects = read_objects(&mut rest)?;
        let samples_start = (bytes.len() - rest.len()).next_multiple_of(8);
        let (words, _) = bytes.get(samples_start..).unwrap_or_default().as_chunks();
        let mut file = Self { period, objects, samples: Vec::new(), fragments: 0 };
        file.read_samples(words);
        Ok(file)
    }

    /// A sample starts with its time, as a float whose exponent fills its top bits. No address looks
    /// like that, so even a sample that lacks its end can be told from the next.
    fn read_samples(&mut self, words: &'a [[u8; 8]]) {
        let value = |word: &[u8; 8]| u64::from_le_bytes(*word);
        let is_time = |word: &[u8; 8]| (0x3E..=0x42).contains(&(value(word) >> 56));
        for run in
            words.chunk_by(|previous, word| value(previous) != END_OF_SAMPLE && !is_time(word))
        {
            let has_end = run.last().is_some_and(|last| value(last) == END_OF_SAMPLE);
            match &run[..run.len() - usize::from(has_end)] {
                [time, addresses @ ..]
                    if (is_time(time) || (value(time) == 0 && has_end))
                        && addresses.len() <= MAX_STACK_DEPTH =>
                {
                    let seconds = f64::from_le_bytes(*time);
                    self.samples.push(Sample { seconds, addresses, is_truncated: !has_end });
                }
                _ => self.fragments += 1,
            }
        }
    }
}

fn read_objects<'a>(bytes: &mut &'a [u8]) -> Result<Vec<LoadedObject<'a>>> {
    let mut objects = Vec::new();
    loop {
        match read_u64(bytes).context(ENDS_EARLY)? {
            END_OF_OBJECTS => return Ok(objects),
            OBJECT => objects.push(read_object(bytes).context(ENDS_EARLY)?),
            PROGRAM_HEADER => {
                let (kind, segment) = read_program_header(bytes).context(ENDS_EARLY)?;
                if kind == libc::PT_LOAD
                    && let Some(object) = objects.last_mut()
                {
                    object.segments.push(segment);
                }
            }
            tag => bail!("its list of loaded objects has a record of unknown kind {tag}"),
        }
    }
}

fn read_object<'a>(bytes: &mut &'a [u8]) -> Option<LoadedObject<'a>> {
    let bias = read_u64(bytes)?;
    let name_len = read_u32(bytes)?;
    Some(LoadedObject { bias, name: bytes.split_off(..name_len as usize)?, segments: Vec::new() })
}

/// Returns the header's type, and the segment that it describes.
fn read_program_header(bytes: &mut &[u8]) -> Option<(u32, LoadedSegment)> {
    let kind = read_u32(bytes)?;
    let flags = read_u32(bytes)?;
    let [offset, address, _physical_address, file_size, _memory_size, _alignment] =
        std::array::from_fn(|_| read_u64(bytes));
    let segment = Segment { offset: offset?, address: address?, file_size: file_size? };
    Some((kind, LoadedSegment { segment, is_code: flags & libc::PF_X != 0 }))
}

fn read_u64(bytes: &mut &[u8]) -> Option<u64> {
    bytes.split_off(..8)?.try_into().ok().map(u64::from_le_bytes)
}

fn read_u32(bytes: &mut &[u8]) -> Option<u32> {
    bytes.split_off(..4)?.try_into().ok().map(u32::from_le_bytes)
}
