//! Resolves sampled addresses to symbols on a background thread, while the recording goes on.

mod hot_code;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hot_code::{BinaryKey, LeafCounts};
use syscap_format::Pid;
use syscap_symbols::Module;
use syscap_symbols::address_map::Mapping;
pub use worker::SymbolResult;
use worker::{Code, Message, Request, Worker};

use crate::processes::StackAddress;

/// The limit on how long a request is queued, since the request keeps its binary open.
const MAX_SEND_DELAY: Duration = Duration::from_millis(50);
/// Parsers of DWARF and of C++ names recurse as deeply as their input nests.
const STACK_BYTES: usize = 64 << 20;

/// Receives the symbols of one segment. The channel closes after the last of them.
pub type SymbolReceiver = Receiver<Result<SymbolResult>>;

pub struct SymbolizerThread {
    queued: Vec<Request>,
    leaves: LeafCounts,
    start_time: Instant,
    next_send: Instant,
    /// The channel to the thread. Dropping it makes the thread finish.
    messages: Option<Sender<Message>>,
    results: SymbolReceiver,
    requested_flushes: u64,
    /// The thread counts a flush here after it has sent the results.
    finished_flushes: Arc<AtomicU64>,
    received_flushes: u64,
}

impl SymbolizerThread {
    pub fn start() -> Result<Self> {
        let (messages, message_receiver) = mpsc::channel();
        let (result_sender, results) = mpsc::channel();
        let finished_flushes = Arc::new(AtomicU64::new(0));
        let flushes = finished_flushes.clone();
        std::thread::Builder::new()
            .name("syscap-symbols".into())
            .stack_size(STACK_BYTES)
            .spawn(move || Worker::default().run(message_receiver, result_sender, &flushes))
            .context("cannot start the thread that resolves symbols")?;
        let start_time = Instant::now();
        Ok(Self {
            queued: Vec::new(),
            leaves: LeafCounts::default(),
            start_time,
            next_send: start_time,
            messages: Some(messages),
            results,
            requested_flushes: 0,
            finished_flushes,
            received_flushes: 0,
        })
    }

    pub fn request_kernel(&mut self, pid: Pid, address: StackAddress) {
        self.queued.push(Request { pid, address, code: Code::Kernel });
    }

    pub fn request_user(&mut self, pid: Pid, address: StackAddress, map: &Mapping<Arc<Module>>) {
        let offset = map.offset_of(address.instruction());
        let code = Code::User { module: map.module.clone(), offset };
        self.queued.push(Request { pid, address, code });
    }

    /// Counts a sample whose leaf is at `address`, towards the choice of the code to embed.
    pub fn count_leaf(&mut self, address: u64, map: &Mapping<Arc<Module>>) {
        if let Some(binary) = &map.module.binary {
            *self.leaves.entry((BinaryKey::of(binary), map.offset_of(address))).or_default() += 1;
        }
    }

    /// Makes `name` the symbol of an address in JIT code.
    pub fn request_jit(
        &mut self,
        pid: Pid,
        address: StackAddress,
        map: &Mapping<Arc<Module>>,
        name: Arc<str>,
    ) {
        let offset = map.offset_of(address.instruction());
        let code = Code::Jit { module: map.module.clone(), offset, name };
        self.queued.push(Request { pid, address, code });
    }

    /// Sends the queued requests in batches that grow with the age of the recording. Waking the
    /// thread costs more than a few symbols do, but a short recording must not end with a backlog.
    pub fn send_if_due(&mut self) {
        let now = Instant::now();
        if now >= self.next_send && !self.queued.is_empty() {
            self.next_send = now + ((now - self.start_time) / 32).min(MAX_SEND_DELAY);
            self.send_queued();
        }
    }

    /// Makes the thread close the binaries that the recorder has released.
    pub fn release_binaries(&mut self) {
        self.send_queued();
        self.send(Message::ReleaseBinaries);
    }

    /// Returns the results that are ready, and asks the thread for the next ones.
    pub fn flush(&mut self) -> Result<Vec<SymbolResult>> {
        self.send_queued();
        self.send(Message::Flush);
        self.requested_flushes += 1;
        self.received_flushes = self.finished_flushes.load(Ordering::Acquire);
        self.results.try_iter().collect()
    }

    /// How many flushes have been requested, and how many of them had finished before the last one.
    pub fn flushes(&self) -> (u64, u64) {
        (self.requested_flushes, self.received_flushes)
    }

    /// Makes the thread send each symbol again when it is next requested.
    pub fn forget_resolved(&mut self) {
        self.send_queued();
        self.send(Message::ForgetResolved);
    }

    /// Directs later requests to a new segment. Returns the receiver for the segment that ends.
    pub fn begin_segment(&mut self) -> SymbolReceiver {
        let (sender, results) = mpsc::channel();
        self.send_queued();
        self.send(Message::BeginSegment(sender));
        std::mem::replace(&mut self.results, results)
    }

    /// Waits for the last results, for as long as `keep_waiting` returns true.
    pub fn finish(&mut self, mut keep_waiting: impl FnMut() -> bool) -> Result<Vec<SymbolResult>> {
        self.send_queued();
        self.messages = None;
        let mut results = Vec::new();
        loop {
            match self.results.recv_timeout(Duration::from_millis(100)) {
                Ok(result) => results.push(result?),
                Err(RecvTimeoutError::Timeout) if keep_waiting() => {}
                Err(_) => return Ok(results),
            }
        }
    }

    fn send_queued(&mut self) {
        if !self.queued.is_empty() {
            let requests = std::mem::take(&mut self.queued);
            self.send(Message::Resolve(requests));
        }
        if !self.leaves.is_empty() {
            let leaves = std::mem::take(&mut self.leaves);
            self.send(Message::CountLeaves(leaves));
        }
    }

    fn send(&self, message: Message) {
        if let Some(messages) = &self.messages {
            // A thread that panicked has printed why. The capture's reader then resolves the rest.
            let _ = messages.send(message);
        }
    }
}
