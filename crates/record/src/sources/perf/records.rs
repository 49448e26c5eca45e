//! Parses the kernel's perf records, in the one layout that `attr` requests.

use std::ops::Range;

use perf_event_open_sys::bindings as sys;
use syscap_format::{Pid, Tid};
use syscap_rt::unwind::Registers;
use syscap_symbols::maps::{FileId, MapRecord};

use super::config::PerfConfig;
use super::ring_kind::RingKind;

const HEADER_SIZE: usize = 8;
/// The size of the thread, time and event id. These come first in a sample, and last in every other
/// record.
const SAMPLE_ID_SIZE: usize = 24;

pub struct Record<'a> {
    /// The process and thread that the record is about. For a fork, they are the parent's.
    pub pid: Pid,
    pub tid: Tid,
    pub time: u64,
    /// The id of the event that the recorder opened, even if an inherited copy wrote the record.
    pub event_id: u64,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    Sample(Sample<'a>),
    Mapping(MapRecord),
    /// The thread has a new name, because it renamed itself or executed a program.
    Comm {
        name: String,
        is_exec: bool,
    },
    /// The record's thread has created the thread `tid`, in the process `pid`.
    Fork {
        pid: Pid,
        tid: Tid,
    },
    Exit,
    SwitchIn,
    SwitchOut {
        is_preempted: bool,
    },
    /// The record's thread woke `tid`, or an interrupt did so while that thread was running.
    Waking {
        tid: Tid,
        is_interrupt: bool,
    },
    /// The nanoseconds that a thread which has exited spent on the ring's CPU.
    ThreadTime(u64),
    /// The number of records that the kernel has dropped.
    Lost(u64),
    Throttle,
    Other,
}

pub struct Sample<'a> {
    /// The addresses from the kernel's own stack walk, with context markers among them.
    pub callchain: &'a [[u8; 8]],
    pub user: UserState<'a>,
}

/// The state of the sampled thread in user space.
pub enum UserState<'a> {
    /// No copy of the stack was requested, or the thread is a kernel thread.
    None,
    /// The registers, and the stack from the stack pointer upwards.
    Copied(Registers, &'a [u8]),
    /// The instruction pointer of a 32-bit program.
    OtherAbi(u64),
}

/// What a record's header says about its layout.
#[derive(Clone, Copy)]
pub struct Layout {
    pub len: usize,
    /// The offset of the timestamp in the record.
    pub time_offset: usize,
}

impl Layout {
    /// Returns `None` if the record is too short to have a timestamp.
    pub fn from_header(header: [u8; HEADER_SIZE]) -> Option<Self> {
        let mut fields = Fields(&header);
        let kind = fields.u32()?;
        let _misc = fields.u16()?;
        let len = usize::from(fields.u16()?);
        let id_offset = if kind == sys::PERF_RECORD_SAMPLE {
            HEADER_SIZE
        } else {
            len.checked_sub(SAMPLE_ID_SIZE)?
        };
        (len >= HEADER_SIZE + SAMPLE_ID_SIZE).then_some(Self { len, time_offset: id_offset + 8 })
    }
}

/// Returns 1 for the header of a fork, -1 for the header of an exit, and otherwise 0.
pub fn thread_count_change(header: [u8; HEADER_SIZE]) -> isize {
    match Fields(&header).u32() {
        Some(sys::PERF_RECORD_FORK) => 1,
        Some(sys::PERF_RECORD_EXIT) => -1,
        _ => 0,
    }
}

/// Parses one record from a ring of the given kind. Returns `None` if the record is malformed.
pub fn parse<'a>(bytes: &'a [u8], ring_kind: RingKind, config: &PerfConfig) -> Option<Record<'a>> {
    let mut fields = Fields(bytes);
    let kind = fields.u32()?;
    let misc = u32::from(fields.u16()?);
    let _len = fields.u16()?;
    let mut sample_id = match kind {
        sys::PERF_RECORD_SAMPLE => Fields(fields.bytes(SAMPLE_ID_SIZE)?),
        _ => Fields(bytes.last_chunk::<SAMPLE_ID_SIZE>()?),
    };
    let (mut pid, mut tid) = sample_id.thread()?;
    let time = sample_id.u64()?;
    let event_id = sample_id.u64()?;
    let body = match kind {
        sys::PERF_RECORD_SAMPLE if ring_kind == RingKind::Switches => {
            // These bits of a tracepoint's `common_flags` mark a hard and a soft interrupt.
            const IN_INTERRUPT: u8 = 0x08 | 0x10;
            let data = fields.u32().and_then(|len| fields.bytes(len as usize))?;
            let tid = Tid(Fields(data.get(config.waking?.tid_offset..)?).u32()? as i32);
            Body::Waking { tid, is_interrupt: data.get(2)? & IN_INTERRUPT != 0 }
        }
        sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
            match misc & sys::PERF_RECORD_MISC_SWITCH_OUT {
                0 => Body::SwitchIn,
                _ => Body::SwitchOut {
                    is_preempted: misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
                },
            }
        }
        sys::PERF_RECORD_SAMPLE => Body::Sample(parse_sample(fields, config.stack_copy_size > 0)?),
        sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
            (pid, tid) = fields.thread()?;
            Body::Mapping(parse_mapping(fields, kind)?)
        }
        sys::PERF_RECORD_COMM => {
            (pid, tid) = fields.thread()?;
            let name = String::from_utf8_lossy(fields.c_string()).into_owned();
            Body::Comm { name, is_exec: misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 }
        }
        sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
            let subject_pid = Pid(fields.u32()? as i32);
            let _parent_pid = fields.u32()?;
            let subject_tid = Tid(fields.u32()? as i32);
            if kind == sys::PERF_RECORD_FORK {
                Body::Fork { pid: subject_pid, tid: subject_tid }
            } else {
                pid = subject_pid;
                tid = subject_tid;
                Body::Exit
            }
        }
        sys::PERF_RECORD_READ => {
            (pid, tid) = fields.thread()?;
            Body::ThreadTime(fields.u64()?)
        }
        sys::PERF_RECORD_LOST => {
            let _event_id = fields.u64()?;
            Body::Lost(fields.u64()?)
        }
        sys::PERF_RECORD_LOST_SAMPLES => Body::Lost(fields.u64()?),
        sys::PERF_RECORD_THROTTLE => Body::Throttle,
        _ => Body::Other,
    };
    Some(Record { pid, tid, time, event_id, body })
}

fn parse_sample(mut fields: Fields<'_>, has_stack_copy: bool) -> Option<Sample<'_>> {
    let count = fields.u64()?;
    let chain = fields.bytes((count as usize).checked_mul(8)?)?.as_chunks().0;
    let abi = if has_stack_copy { fields.u64()? as u32 } else { sys::PERF_SAMPLE_REGS_ABI_NONE };
    if abi == sys::PERF_SAMPLE_REGS_ABI_NONE {
        return Some(Sample { callchain: chain, user: UserState::None });
    }
    let mut registers = Registers::default();
    for dwarf_number in Registers::PERF_TO_DWARF {
        registers.0[dwarf_number] = fields.u64()?;
    }
    if abi != sys::PERF_SAMPLE_REGS_ABI_64 {
        return Some(Sample { callchain: chain, user: UserState::OtherAbi(registers.pc()) });
    }
    let reserved = fields.u64()? as usize;
    let stack = fields.bytes(reserved)?;
    let copied = if reserved > 0 { fields.u64()? as usize } else { 0 };
    Some(Sample { callchain: chain, user: UserState::Copied(registers, stack.get(..copied)?) })
}

/// Appends a record to `out`, without the unused part of the space that was reserved for its copy
/// of the stack. `word` returns the record's words by index. Returns the record's original length.
///
/// The kernel may be overwriting the record, so no value in it is trusted to be in range.
pub fn compact(
    word: impl Fn(usize) -> u64,
    has_stack_copy: bool,
    out: &mut Vec<u8>,
) -> Option<usize> {
    let mut header = word(0).to_ne_bytes();
    let len = Layout::from_header(header)?.len;
    let word_count = len / 8;
    let start = out.len();
    let mut append =
        |range: Range<usize>| out.extend(range.flat_map(|index| word(index).to_ne_bytes()));
    // A sample ends with the reserved size, the reserved space, and the size that was used.
    let find_size_index = || {
        let chain_index = (HEADER_SIZE + SAMPLE_ID_SIZE) / 8;
        let abi_index = chain_index + 1 + (word(chain_index) as usize).min(word_count);
        let size_index = abi_index + 1 + Registers::PERF_TO_DWARF.len();
        let is_64_bit = word(abi_index) == u64::from(sys::PERF_SAMPLE_REGS_ABI_64);
        (is_64_bit && size_index + 2 < word_count).then_some(size_index)
    };
    let is_sample = header[..4] == sys::PERF_RECORD_SAMPLE.to_ne_bytes();
    let Some(size_index) = (has_stack_copy && is_sample).then(find_size_index).flatten() else {
        append(0..word_count);
        return Some(len);
    };
    let used_words = (word(word_count - 1) as usize).div_ceil(8).min(word_count - size_index - 2);
    append(0..size_index + 1 + used_words);
    append(word_count - 1..word_count);
    header[6..].copy_from_slice(&(8 * (size_index + used_words + 2) as u16).to_ne_bytes());
    out[start..][..8].copy_from_slice(&header);
    out[start + 8 * size_index..][..8].copy_from_slice(&(8 * used_words as u64).to_ne_bytes());
    Some(len)
}

fn parse_mapping(mut fields: Fields<'_>, kind: u32) -> Option<MapRecord> {
    let start = fields.u64()?;
    let len = fields.u64()?;
    let offset = fields.u64()?;
    let mut file = FileId::Unknown;
    if kind == sys::PERF_RECORD_MMAP2 {
        // The header may flag these bytes as a build id. The recorder never requests build ids, so
        // such a flag has leaked from another program's event, and is ignored.
        file = FileId::Inode { device: (fields.u32()?, fields.u32()?), inode: fields.u64()? };
        let _generation = fields.u64()?;
        let _protection_and_flags = fields.u64()?;
    }
    Some(MapRecord {
        addresses: start..start.checked_add(len)?,
        offset,
        file,
        mapped_at: None,
        path: fields.c_string().to_vec(),
    })
}

/// A cursor over the unread fields of a record.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn u16(&mut self) -> Option<u16> {
        self.bytes(2)?.try_into().ok().map(u16::from_ne_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.try_into().ok().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.try_into().ok().map(u64::from_ne_bytes)
    }

    fn thread(&mut self) -> Option<(Pid, Tid)> {
        Some((Pid(self.u32()? as i32), Tid(self.u32()? as i32)))
    }

    fn c_string(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::super::features::Features;
    use super::*;

    const TIME: u64 = 1234;
    const EVENT_ID: u64 = 7;
    const CALLCHAIN: [u64; 2] = [0xAAAA, 0xBBBB];
    const STACK: &[u8] = b"twelve bytes";

    fn words(values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_ne_bytes()).collect()
    }

    fn half_words(values: &[u32]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_ne_bytes()).collect()
    }

    /// Builds a record that was written while thread 11 of process 10 was running.
    fn record(kind: u32, body: &[Vec<u8>]) -> Vec<u8> {
        let sample_id = [half_words(&[10, 11]), words(&[TIME, EVENT_ID])].concat();
        let payload = match kind {
            sys::PERF_RECORD_SAMPLE => [sample_id, body.concat()].concat(),
            _ => [body.concat(), sample_id].concat(),
        };
        let len = (HEADER_SIZE + payload.len()) as u16;
        [&kind.to_ne_bytes()[..], &[0, 0], &len.to_ne_bytes(), &payload].concat()
    }

    /// Builds a sample with `reserved` bytes of space for `STACK`. Each register holds 100 plus its
    /// DWARF number.
    fn sample(reserved: usize) -> Vec<u8> {
        let registers: Vec<u64> =
            Registers::PERF_TO_DWARF.into_iter().map(|number| 100 + number as u64).collect();
        let mut space = STACK.to_vec();
        space.resize(reserved, 0);
        let body = [
            words(&[CALLCHAIN.len() as u64]),
            words(&CALLCHAIN),
            words(&[sys::PERF_SAMPLE_REGS_ABI_64.into()]),
            words(&registers),
            words(&[reserved as u64]),
            space,
            words(&[STACK.len() as u64]),
        ];
        record(sys::PERF_RECORD_SAMPLE, &body)
    }

    /// Builds the record of thread 11 forking thread 21 of process 20.
    fn fork() -> Vec<u8> {
        record(sys::PERF_RECORD_FORK, &[half_words(&[20, 10, 21, 11]), words(&[TIME])])
    }

    fn parsed(bytes: &[u8]) -> Option<Record<'_>> {
        parse(bytes, RingKind::Samples, &PerfConfig::unlimited(Features::ALL))
    }

    /// Compacts a record, and checks that the bytes before it in the output stay as they are.
    fn compacted(bytes: &[u8], has_stack_copy: bool) -> Vec<u8> {
        let ring = bytes.as_chunks().0;
        let word = |index: usize| u64::from_ne_bytes(ring[index % ring.len()]);
        let mut out = vec![0xFF; 8];
        assert_eq!(compact(word, has_stack_copy, &mut out), Some(bytes.len()));
        assert_eq!(out[..8], [0xFF; 8]);
        out.split_off(8)
    }

    #[test]
    fn a_sample_has_its_callchain_its_registers_and_the_used_part_of_its_stack() {
        let bytes = sample(64);
        let record = parsed(&bytes).unwrap();
        assert_eq!((record.pid, record.tid), (Pid(10), Tid(11)));
        assert_eq!((record.time, record.event_id), (TIME, EVENT_ID));
        let Body::Sample(sample) = record.body else { panic!("expected a sample") };
        assert_eq!(sample.callchain.as_flattened(), words(&CALLCHAIN));
        let UserState::Copied(registers, stack) = sample.user else { panic!("expected a stack") };
        assert_eq!(stack, STACK);
        for number in Registers::PERF_TO_DWARF {
            assert_eq!(registers.0[number], 100 + number as u64);
        }
    }

    #[test]
    fn a_mapping_has_its_addresses_its_file_and_its_own_thread() {
        let body = [
            half_words(&[30, 31]),
            words(&[0x1000, 0x2000, 0x400]),
            half_words(&[8, 1]),
            words(&[99, 0, 0]),
            b"/bin/true\0\0\0\0\0\0\0".to_vec(),
        ];
        let bytes = record(sys::PERF_RECORD_MMAP2, &body);
        let record = parsed(&bytes).unwrap();
        assert_eq!((record.pid, record.tid, record.time), (Pid(30), Tid(31), TIME));
        let Body::Mapping(mapping) = record.body else { panic!("expected a mapping") };
        assert_eq!((mapping.addresses, mapping.offset), (0x1000..0x3000, 0x400));
        assert!(matches!(mapping.file, FileId::Inode { device: (8, 1), inode: 99 }));
        assert_eq!(mapping.path, b"/bin/true");
    }

    #[test]
    fn a_fork_belongs_to_the_parent_and_names_the_child() {
        let bytes = fork();
        let record = parsed(&bytes).unwrap();
        assert_eq!((record.pid, record.tid), (Pid(10), Tid(11)));
        assert!(matches!(record.body, Body::Fork { pid: Pid(20), tid: Tid(21) }));
        assert_eq!(thread_count_change(*bytes.first_chunk().unwrap()), 1);
    }

    #[test]
    fn the_header_locates_the_timestamp() {
        for bytes in [sample(64), fork()] {
            let layout = Layout::from_header(*bytes.first_chunk().unwrap()).unwrap();
            assert_eq!(layout.len, bytes.len());
            assert_eq!(bytes[layout.time_offset..][..8], TIME.to_ne_bytes());
        }
        assert!(Layout::from_header([0; HEADER_SIZE]).is_none());
    }

    #[test]
    fn a_truncated_sample_is_rejected() {
        let bytes = sample(64);
        for len in 0..bytes.len() {
            assert!(parsed(&bytes[..len]).is_none(), "{len} bytes were accepted");
        }
    }

    #[test]
    fn compacting_removes_only_the_unused_stack_space() {
        assert_eq!(compacted(&sample(4096), true), sample(16));
        assert_eq!(compacted(&sample(16), true), sample(16));
        assert_eq!(compacted(&sample(4096), false), sample(4096));
        assert_eq!(compacted(&fork(), true), fork());
    }

    #[test]
    fn compacting_tolerates_sizes_that_the_kernel_has_overwritten() {
        let callchain_len_offset = HEADER_SIZE + SAMPLE_ID_SIZE;
        let used_size_offset = sample(64).len() - 8;
        for offset in [callchain_len_offset, used_size_offset] {
            let mut bytes = sample(64);
            bytes[offset..][..8].fill(0xFF);
            assert_eq!(compacted(&bytes, true), bytes);
        }
    }
}
