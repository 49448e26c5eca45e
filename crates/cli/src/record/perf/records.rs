//! The kernel's records, in the one layout that `attr` asks for.

use std::ops::Range;

use perf_event_open_sys::bindings as sys;
use syscap_format::{Pid, Tid};
use syscap_rt::unwind::Registers;

use super::Plan;
use super::ring::Content;
use crate::record::modules::{FileId, MapRecord};

const HEADER: usize = 8;
/// The thread, the time and the event: first in a sample, and last in every other record.
const IDENTITY: usize = 24;

pub struct Record<'a> {
    /// The thread that the record is about; for a fork, the one that forked.
    pub pid: Pid,
    pub tid: Tid,
    pub time: u64,
    /// The event that the recorder opened, also where a child's copy of it wrote the record.
    pub event: u64,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    Sample(Sample<'a>),
    Map(MapRecord),
    Name {
        name: String,
        is_exec: bool,
    },
    Fork {
        pid: Pid,
        tid: Tid,
    },
    Exit,
    SwitchIn,
    SwitchOut {
        is_preempted: bool,
    },
    /// The record's thread woke `tid`, or an interrupt did while that ran.
    Waking {
        tid: Tid,
        is_interrupt: bool,
    },
    /// The CPU time of a thread that has ended.
    Count(u64),
    Lost(u64),
    Throttle,
    Other,
}

pub struct Sample<'a> {
    /// The kernel's own walk, with context markers.
    pub chain: &'a [[u8; 8]],
    pub user: UserState<'a>,
}

pub enum UserState<'a> {
    /// Nothing was asked for, or the thread has no user side.
    None,
    /// The registers, and the stack from its pointer on.
    Copied(Registers, &'a [u8]),
    /// The instruction pointer of a 32-bit program.
    OtherAbi(u64),
}

/// From a record's first word: its length, and where in it its time is.
pub fn len_and_time_offset(header: [u8; HEADER]) -> Option<(usize, usize)> {
    let mut fields = Fields(&header);
    let (kind, _, len) = (fields.u32()?, fields.u16()?, usize::from(fields.u16()?));
    let identity =
        if kind == sys::PERF_RECORD_SAMPLE { HEADER } else { len.checked_sub(IDENTITY)? };
    (len >= HEADER + IDENTITY).then_some((len, identity + 8))
}

/// From a record's first word: 1 if a thread starts, and -1 if one ends.
pub fn new_threads(header: [u8; HEADER]) -> isize {
    match Fields(&header).u32() {
        Some(sys::PERF_RECORD_FORK) => 1,
        Some(sys::PERF_RECORD_EXIT) => -1,
        _ => 0,
    }
}

pub fn parse<'a>(bytes: &'a [u8], content: Content, plan: &Plan) -> Option<Record<'a>> {
    let mut fields = Fields(bytes);
    let (kind, misc, _) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
    let mut identity = match kind {
        sys::PERF_RECORD_SAMPLE => Fields(fields.bytes(IDENTITY)?),
        _ => Fields(bytes.last_chunk::<IDENTITY>()?),
    };
    let (mut pid, mut tid) = identity.thread()?;
    let (time, event) = (identity.u64()?, identity.u64()?);
    let body = match kind {
        sys::PERF_RECORD_SAMPLE if content == Content::Switches => {
            const IN_INTERRUPT: u8 = 0x08 | 0x10;
            let data = fields.u32().and_then(|len| fields.bytes(len as usize))?;
            let tid = Tid(Fields(data.get(plan.waking?.tid_at..)?).u32()? as i32);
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
        sys::PERF_RECORD_SAMPLE => Body::Sample(sample(fields, plan.stack_copy > 0)?),
        sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
            (pid, tid) = fields.thread()?;
            Body::Map(map(fields, kind)?)
        }
        sys::PERF_RECORD_COMM => {
            (pid, tid) = fields.thread()?;
            let name = String::from_utf8_lossy(fields.text()).into_owned();
            Body::Name { name, is_exec: misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 }
        }
        sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
            let [its_pid, _, its_tid] =
                [fields.u32()?, fields.u32()?, fields.u32()?].map(|id| id as i32);
            if kind == sys::PERF_RECORD_FORK {
                Body::Fork { pid: Pid(its_pid), tid: Tid(its_tid) }
            } else {
                (pid, tid) = (Pid(its_pid), Tid(its_tid));
                Body::Exit
            }
        }
        sys::PERF_RECORD_READ => {
            (pid, tid) = fields.thread()?;
            Body::Count(fields.u64()?)
        }
        sys::PERF_RECORD_LOST => fields.u64().and_then(|_event| fields.u64()).map(Body::Lost)?,
        sys::PERF_RECORD_LOST_SAMPLES => Body::Lost(fields.u64()?),
        sys::PERF_RECORD_THROTTLE => Body::Throttle,
        _ => Body::Other,
    };
    Some(Record { pid, tid, time, event, body })
}

fn sample(mut fields: Fields<'_>, has_copy: bool) -> Option<Sample<'_>> {
    let count = fields.u64()?;
    let chain = fields.bytes((count as usize).checked_mul(8)?)?.as_chunks().0;
    let abi = if has_copy { fields.u64()? as u32 } else { sys::PERF_SAMPLE_REGS_ABI_NONE };
    if abi == sys::PERF_SAMPLE_REGS_ABI_NONE {
        return Some(Sample { chain, user: UserState::None });
    }
    let mut registers = Registers::default();
    for dwarf_number in Registers::KERNELS_ORDER {
        registers.0[dwarf_number] = fields.u64()?;
    }
    if abi != sys::PERF_SAMPLE_REGS_ABI_64 {
        return Some(Sample { chain, user: UserState::OtherAbi(registers.pc()) });
    }
    let room = fields.u64()? as usize;
    let stack = fields.bytes(room)?;
    let copied = if room > 0 { fields.u64()? as usize } else { 0 };
    Some(Sample { chain, user: UserState::Copied(registers, stack.get(..copied)?) })
}

/// Appends the record that `word` gives by index, less the room that its copy of the stack left
/// unused. Returns its length in the ring.
pub fn compact(word: impl Fn(usize) -> u64, has_copy: bool, out: &mut Vec<u8>) -> Option<usize> {
    let mut header = word(0).to_ne_bytes();
    let (len, _) = len_and_time_offset(header)?;
    let (start, words) = (out.len(), len / 8);
    let mut add = |range: Range<usize>| out.extend(range.flat_map(|at| word(at).to_ne_bytes()));
    let find_room = || {
        let chain = (HEADER + IDENTITY) / 8;
        let abi = chain + 1 + (word(chain) as usize).min(words);
        let room = abi + 1 + Registers::KERNELS_ORDER.len();
        (word(abi) == u64::from(sys::PERF_SAMPLE_REGS_ABI_64) && room + 2 < words).then_some(room)
    };
    let is_sample = header[..4] == sys::PERF_RECORD_SAMPLE.to_ne_bytes();
    let Some(room) = (has_copy && is_sample).then(find_room).flatten() else {
        add(0..words);
        return Some(len);
    };
    let used = (word(words - 1) as usize).div_ceil(8).min(words - room - 2);
    add(0..room + 1 + used);
    add(words - 1..words);
    header[6..].copy_from_slice(&(8 * (room + used + 2) as u16).to_ne_bytes());
    out[start..][..8].copy_from_slice(&header);
    out[start + 8 * room..][..8].copy_from_slice(&(8 * used as u64).to_ne_bytes());
    Some(len)
}

fn map(mut fields: Fields<'_>, kind: u32) -> Option<MapRecord> {
    let (start, len, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut file = FileId::Unknown;
    if kind == sys::PERF_RECORD_MMAP2 {
        // A flag may claim that a build id is here. It has then leaked from another program's event.
        file = FileId::Inode { device: (fields.u32()?, fields.u32()?), inode: fields.u64()? };
        let _generation = fields.u64()?;
        let _protection_and_flags = fields.u64()?;
    }
    Some(MapRecord {
        addresses: start..start.checked_add(len)?,
        offset,
        file,
        mapped_at: None,
        path: fields.text().to_vec(),
    })
}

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

    fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}
