//! The thread that finds names for sampled addresses while the recording goes on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use foldhash::HashMap;
use syscap_format::{Context, Pid};

use super::modules::Module;
use super::process::Process;
use crate::address_map::Mapping;
use crate::capture::names::{self, ModuleId};
use crate::capture::{KALLSYMS, instruction, sysprof_symbols};
use crate::symbols::{KERNEL, KernelSymbols, Site, SourceFrame, Symbolizer};

/// A queued address keeps its binary open, so it waits for no longer than this.
const MAX_SEND_DELAY: Duration = Duration::from_millis(50);

/// An address that a process has in a stack for the first time.
struct Request {
    pid: Pid,
    /// As the stack has it.
    address: u64,
    is_leaf: bool,
    code: Code,
}

enum Code {
    /// An offset in a mapped file.
    User(Arc<Module>, u64),
    Kernel(u64),
    /// An offset in generated code, with its name.
    Listed(Arc<Module>, u64, Arc<str>),
    /// An address that a jitmap names.
    Named(Arc<str>),
}

/// A file to embed, by its path.
pub type Embedded = (&'static str, Vec<u8>);

enum Message {
    Name(Vec<Request>),
    Flush,
    /// The recorder has let go of binaries, which the thread may still hold open.
    Release,
    /// The files so far are the last of their capture, and those of the next go here.
    NextPiece(Sender<Result<Embedded>>),
}

/// The last files of one capture, as they become ready. It closes after them.
pub type LastFiles = Receiver<Result<Embedded>>;

pub struct Naming {
    queued: Vec<Request>,
    started: Instant,
    next_send: Instant,
    messages: Option<Sender<Message>>,
    files: Receiver<Result<Embedded>>,
}

impl Naming {
    pub fn start() -> Result<Self> {
        let ((messages, inbox), (outbox, files)) = (mpsc::channel(), mpsc::channel());
        // Parsers of DWARF and of C++ names recurse as deep as their input nests.
        let thread = std::thread::Builder::new().name("syscap-names".into()).stack_size(64 << 20);
        thread
            .spawn(move || Namer::default().run(inbox, outbox))
            .context("cannot start a thread")?;
        let started = Instant::now();
        Ok(Self {
            queued: Vec::new(),
            started,
            next_send: started,
            messages: Some(messages),
            files,
        })
    }

    /// Asks for the addresses of one context of a stack that are new to `process`.
    pub fn request_stack(
        &mut self,
        pid: Pid,
        process: &mut Process,
        context: Context,
        stack: &[u64],
    ) {
        for (depth, &address) in stack.iter().enumerate() {
            let (is_leaf, place) = (depth == 0, instruction(address, depth == 0));
            if process.seen.contains(&(address, is_leaf)) {
                continue;
            }
            let code = match (context, process.maps.find(place)) {
                (Context::Kernel, _) => Code::Kernel(place),
                (_, Some(mapping)) => Code::User(mapping.module.clone(), mapping.offset_of(place)),
                (_, None) => continue,
            };
            process.seen.insert((address, is_leaf));
            self.queued.push(Request { pid, address, is_leaf, code });
        }
    }

    /// `address` is a return address in `mapping`.
    pub fn request_call(&mut self, pid: Pid, address: u64, mapping: &Mapping<Arc<Module>>) {
        let code =
            Code::User(mapping.module.clone(), mapping.offset_of(instruction(address, false)));
        self.queued.push(Request { pid, address, is_leaf: false, code });
    }

    /// `address` is in the generated code of `mapping`.
    pub fn request_listed(
        &mut self,
        pid: Pid,
        address: u64,
        is_leaf: bool,
        mapping: &Mapping<Arc<Module>>,
        name: &Arc<str>,
    ) {
        let code = Code::Listed(
            mapping.module.clone(),
            mapping.offset_of(instruction(address, is_leaf)),
            name.clone(),
        );
        self.queued.push(Request { pid, address, is_leaf, code });
    }

    /// `address` is the one that stands for `name`.
    pub fn request_named(&mut self, pid: Pid, process: &mut Process, address: u64, name: &str) {
        if process.seen.insert((address, true)) {
            self.queued.push(Request {
                pid,
                address,
                is_leaf: true,
                code: Code::Named(name.into()),
            });
        }
    }

    /// Waking the thread costs more than a few names do, but a short run must not end with a backlog.
    pub fn send_if_due(&mut self) {
        let now = Instant::now();
        if now >= self.next_send && !self.queued.is_empty() {
            self.next_send = now + ((now - self.started) / 32).min(MAX_SEND_DELAY);
            self.send();
        }
    }

    fn send(&mut self) {
        if !self.queued.is_empty() {
            let requests = std::mem::take(&mut self.queued);
            self.post(Message::Name(requests));
        }
    }

    /// Has the thread close the binaries that the recorder has let go of.
    pub fn release_binaries(&self) {
        self.post(Message::Release);
    }

    /// Returns the files that are ready, and asks for the next.
    pub fn flush(&mut self) -> Result<Vec<Embedded>> {
        self.send();
        self.post(Message::Flush);
        self.files.try_iter().collect()
    }

    /// Names from now on are for another capture.
    pub fn next_piece(&mut self) -> LastFiles {
        let (outbox, files) = mpsc::channel();
        self.send();
        self.post(Message::NextPiece(outbox));
        std::mem::replace(&mut self.files, files)
    }

    /// Waits for the last files, for as long as `keep_waiting` agrees.
    pub fn finish(&mut self, mut keep_waiting: impl FnMut() -> bool) -> Result<Vec<Embedded>> {
        self.send();
        self.messages = None;
        let mut files = Vec::new();
        loop {
            match self.files.recv_timeout(Duration::from_millis(100)) {
                Ok(file) => files.push(file?),
                Err(RecvTimeoutError::Timeout) if keep_waiting() => {}
                Err(_) => return Ok(files),
            }
        }
    }

    fn post(&self, message: Message) {
        // If the thread has died it has said why, and the reader of the capture resolves the rest.
        let _ = self.messages.as_ref().map(|messages| messages.send(message));
    }
}

/// The function that a place is in, as `__symbols__` needs it.
#[derive(Clone)]
struct Function {
    name: Arc<str>,
    library: Arc<str>,
    /// How far the place is from its start.
    depth: u64,
}

#[derive(Default)]
struct Namer {
    symbolizer: Symbolizer,
    kernel: Option<KernelSymbols>,
    functions: HashMap<(ModuleId, u64), Function>,
    unwritten: Vec<(ModuleId, u64, Site)>,
    kernel_lines: BTreeSet<String>,
    /// By process, where the function starts in it, and name.
    ranges: HashMap<(Pid, u64, Arc<str>), sysprof_symbols::Range>,
}

impl Namer {
    fn run(mut self, inbox: Receiver<Message>, mut outbox: Sender<Result<Embedded>>) {
        // Names can wait, where the target and the rings cannot. On Linux this is per thread.
        let _ = rustix::process::nice(5);
        for message in inbox {
            match message {
                Message::Name(requests) => self.name_all(requests),
                // Sending fails only when the recorder has stopped waiting.
                Message::Flush => {
                    drop(self.names_file().map(|file| outbox.send(file)));
                    self.symbolizer.release_orphans();
                }
                Message::Release => self.symbolizer.release_orphans(),
                Message::NextPiece(next) => {
                    self.send_last(std::mem::replace(&mut outbox, next));
                    self.functions.clear();
                    self.symbolizer.forget_unused();
                }
            }
        }
        // The recorder goes on while the parsed tables are freed.
        self.send_last(outbox);
    }

    fn send_last(&mut self, outbox: Sender<Result<Embedded>>) {
        let send = |file: Result<Embedded>| drop(outbox.send(file));
        self.names_file().into_iter().for_each(send);
        let lines = std::mem::take(&mut self.kernel_lines);
        if !lines.is_empty() {
            send(Ok((
                KALLSYMS,
                lines.iter().flat_map(|line| line.bytes().chain(*b"\n")).collect(),
            )));
        }
        let ranges = self.ranges.drain().map(|(_, range)| range).collect();
        send(Ok((sysprof_symbols::FILE, sysprof_symbols::encode(ranges))));
    }

    fn names_file(&mut self) -> Option<Result<Embedded>> {
        let sites = Some(std::mem::take(&mut self.unwritten)).filter(|sites| !sites.is_empty())?;
        let bytes =
            names::encode(sites.iter().map(|(module, offset, site)| (module, *offset, site)), 0);
        Some(bytes.map(|bytes| (names::FILE, bytes)))
    }

    fn name_all(&mut self, requests: Vec<Request>) {
        for Request { pid, address, is_leaf, code } in requests {
            let function = match code {
                Code::User(module, offset) => self.user_function(&module, offset),
                Code::Kernel(place) => self.kernel_function(place),
                Code::Listed(module, offset, name) => {
                    let site =
                        Site { start: offset, frames: vec![SourceFrame::named(name.clone())] };
                    self.unwritten.push((module.id(), offset, site));
                    Some(Function { name, library: "".into(), depth: 0 })
                }
                Code::Named(name) => Some(Function { name, library: "".into(), depth: 0 }),
            };
            let Some(Function { name, library, depth }) = function else { continue };
            let key = (pid, instruction(address, is_leaf).wrapping_sub(depth), name.clone());
            let new = || sysprof_symbols::Range {
                pid,
                first: address,
                last: address,
                name,
                tag: library,
            };
            let range = self.ranges.entry(key).or_insert_with(new);
            (range.first, range.last) = (range.first.min(address), range.last.max(address));
        }
    }

    fn user_function(&mut self, module: &Module, offset: u64) -> Option<Function> {
        let binary = module.binary.as_ref()?;
        let key = (module.id(), offset);
        if let Some(known) = self.functions.get(&key) {
            return Some(known.clone());
        }
        let site = self.symbolizer.resolve(binary, offset);
        if binary.has_changed() {
            return None;
        }
        let depth = binary.address_of(offset).map_or(0, |place| place.wrapping_sub(site.start));
        Some(self.remember(key, site, module.library(), depth))
    }

    fn kernel_function(&mut self, place: u64) -> Option<Function> {
        let symbol = self.kernel.get_or_insert_with(kernel_symbols).find(place);
        let (site, library): (_, Arc<str>) = match symbol {
            Some(symbol) => {
                self.kernel_lines.insert(symbol.line.to_owned());
                (symbol.site, Arc::from(symbol.library))
            }
            None => (Site::unnamed(place), Arc::from(KERNEL)),
        };
        let key = (ModuleId::Kernel(library.clone()), place);
        let depth = place - site.start;
        let known = self.functions.get(&key).cloned();
        Some(known.unwrap_or_else(|| self.remember(key, site, &library, depth)))
    }

    fn remember(
        &mut self,
        key: (ModuleId, u64),
        site: Site,
        library: &str,
        depth: u64,
    ) -> Function {
        let function = Function { name: site.label(library), library: library.into(), depth };
        self.unwritten.push((key.0.clone(), key.1, site));
        self.functions.insert(key, function.clone());
        function
    }
}

fn kernel_symbols() -> KernelSymbols {
    super::helper::read(KALLSYMS).map_or_else(KernelSymbols::local, KernelSymbols::parse)
}
