//! Writes records to a ring, and tracks which stacks and mappings its reader knows.
//!
//! When the ring is full, the program waits, so that the figures stay exact. But it waits only while
//! the recorder shows that it is reading. Otherwise the writer drops events and counts them, until
//! the ring has free space again.

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use syscap_inproc::ring::Ring;
use syscap_inproc::stack::{LoadedCode, SentMappings};
use syscap_inproc::{link, sys};
use syscap_rt::event::{self, Origin};
use syscap_rt::heap::{Record, tag};
use syscap_rt::label::{Label, MAX_NAME_FRAME_LEN};
use syscap_rt::unwind::StackKey;

use crate::losses;
use crate::stack_table::StackTable;

/// The length of one pause while a thread waits for the recorder.
pub const PAUSE_NS: u64 = 200_000;
/// The number of pauses without a heartbeat after which a thread stops waiting: about a second.
/// Pauses are counted rather than timed, because Ctrl-Z stops both sides for any length of time.
pub const MAX_PAUSES: u32 = 4_000;
/// The number of dropped events between checks that the recorder still exists.
const DROPS_PER_CHECK: u64 = 1 << 16;

const NO_ORIGIN: Origin = Origin { time: 0, pid: 0, tid: 0 };

/// A ring, and the stacks and mappings that its reader knows. Zeros are a valid initial value for
/// every field but the ring.
pub struct RecordWriter {
    pub ring: MaybeUninit<Ring>,
    /// Whether this is the child of a `fork`, where the ring has no reader.
    pub is_detached: AtomicBool,
    /// Whether a record has been dropped. No other record may follow until the stream is reset.
    pub is_dropping: bool,
    dropped: u64,
    pub stacks: StackTable,
    pub mappings: SentMappings,
    /// A cache of the words of script frames whose names have been sent.
    pub sent_names: [u64; 4096],
}

impl RecordWriter {
    #[inline(always)]
    pub fn ring(&mut self) -> &mut Ring {
        // SAFETY: `Stream::init` writes the ring before the stream is used.
        unsafe { self.ring.assume_init_mut() }
    }

    /// Returns the stack `caller` with `address` as a new innermost frame. A new stack is
    /// sent to the recorder first.
    #[inline(always)]
    pub fn intern_stack(&mut self, caller: StackKey, address: u64) -> StackKey {
        self.stacks.find(caller, address).unwrap_or_else(|| self.add_stack(caller, address))
    }

    #[cold]
    fn add_stack(&mut self, caller: StackKey, address: u64) -> StackKey {
        if event::is_code(address) {
            let mut mappings = core::mem::replace(&mut self.mappings, SentMappings::EMPTY);
            mappings.send_if_new(&LoadedCode::default(), address.wrapping_sub(1), |write| {
                self.send_capture_frame(SentMappings::MAX_FRAME_LEN, write);
                true
            });
            self.mappings = mappings;
        }
        self.send(Record { tag: tag::STACK, id: caller.id, address, ..Record::default() });
        self.stacks.add(caller, address)
    }

    #[inline(always)]
    pub fn send(&mut self, record: Record) {
        self.write(Record::LEN, |buffer| {
            record.write(buffer);
            Record::LEN
        });
    }

    /// Returns the word that stands for a script frame. A new name is sent to the recorder first.
    pub fn intern_script_frame(&mut self, label: &Label<'_>) -> u64 {
        let word = label.address();
        let slot = word as usize % self.sent_names.len();
        if core::mem::replace(&mut self.sent_names[slot], word) != word {
            self.send_capture_frame(MAX_NAME_FRAME_LEN, &|buffer, origin| {
                label.encode_name(buffer, origin, word)
            });
        }
        word
    }

    fn send_capture_frame(&mut self, max_len: usize, write: &dyn Fn(&mut [u8], Origin) -> usize) {
        self.write(Record::LEN + max_len, |buffer| {
            let len = write(&mut buffer[Record::LEN..], NO_ORIGIN);
            Record { tag: tag::CAPTURE_FRAME, size: len as u64, ..Record::default() }.write(buffer);
            Record::LEN + len
        });
    }

    #[inline(always)]
    fn write(&mut self, max_len: usize, write: impl Fn(&mut [u8]) -> usize) {
        while !self.is_dropping && !self.ring().send(max_len, |buffer| Some(write(buffer))) {
            self.is_dropping = !self.wait_for_space();
        }
    }

    /// Waits until the recorder has read some of the ring. Returns false if it is not reading.
    #[cold]
    fn wait_for_space(&mut self) -> bool {
        let is_detached = self.is_detached.load(Relaxed);
        let ring = self.ring();
        let header = ring.header();
        let backlog = ring.backlog();
        let mut heartbeat = header.heartbeat.load(Relaxed);
        let mut pauses = 0;
        // The recorder may have emptied the ring since the write failed.
        while ring.backlog() == backlog && backlog >= ring.size() / 2 {
            pauses += 1;
            if is_detached || pauses > MAX_PAUSES || header.is_closed.load(Relaxed) != 0 {
                return false;
            }
            sys::sleep(PAUSE_NS);
            if core::mem::replace(&mut heartbeat, header.heartbeat.load(Relaxed)) != heartbeat {
                pauses = 0;
            }
        }
        // Under `ulimit -f` the ring may be too small for a mapping's capture frame, however long
        // the thread waits.
        ring.size() as usize > 2 * (Record::LEN + SentMappings::MAX_FRAME_LEN)
    }

    #[cold]
    pub fn count_drop(&mut self) {
        losses::count(1);
        if self.dropped.is_multiple_of(DROPS_PER_CHECK)
            && link::is_recorder_absent()
            && !losses::is_recorder_alive()
        {
            crate::disable();
        }
        self.dropped += 1;
    }
}
