//! Synthetic captures whose stacks mix script frames with native ones.

use syscap_capture::metadata::{Program, RecordingEnd, RecordingInfo};
use syscap_capture::symbols::{ModuleId, SourceFrame, SymbolBatch, SymbolEntry, SymbolInfo};
use syscap_capture::waits::{Cause, WaitBatch, WaitRecord, WaitStack};
use syscap_capture::{
    Encoder, Event, Frame, MappedCode, SampleOrigin, Sink, Stack, StackBuf, emit_metadata,
};
use syscap_format::{Nanos, Pid, Stamp, Tid, Writer};

use crate::sandbox::Sandbox;

const PID: Pid = Pid(10);
const TID: Tid = Tid(10);
const MILLISECOND: i64 = 1_000_000;

/// The frames with which Debian's stripped Python starts a script.
pub const START: &str = "_start@python3.11;__libc_start_main@libc.so.6;@python3.11";
pub const EVAL: &str = "_PyEval_EvalFrameDefault@python3.11";

/// Writes the capture of one thread. A stack is written outermost first, with `;` between its frames.
/// A native frame is `function@library`, or `@library` if it has no symbol.
pub struct ScriptCapture {
    encoder: Encoder,
    now: Nanos,
    /// The native frames so far. Each has a page of its own.
    native_frames: Vec<String>,
}

impl ScriptCapture {
    pub fn new(sandbox: &Sandbox, name: &str) -> Self {
        let mut encoder = Encoder::new(Writer::create(sandbox.path(name)).unwrap());
        let now = Nanos(1_000 * MILLISECOND);
        let stamp = Stamp::new(now, PID);
        let recording = RecordingInfo {
            sampler: "perf".into(),
            target: "app".into(),
            period: MILLISECOND as u64,
            is_cpu_time: true,
            waits: true,
            heap_interval: Some(0),
            ..RecordingInfo::default()
        };
        emit_metadata(&mut encoder, stamp, recording).unwrap();
        emit_metadata(&mut encoder, stamp, RecordingEnd::default()).unwrap();
        let program = Program { name: "app".into(), exec: true, parent: None };
        emit_metadata(&mut encoder, stamp, program).unwrap();
        Self { encoder, now, native_frames: Vec::new() }
    }

    pub fn samples(&mut self, stack: &str, count: usize) -> &mut Self {
        let frames = self.frames(stack);
        for _ in 0..count {
            self.now.0 += MILLISECOND;
            let stack = Stack::Frames(&frames);
            self.emit(Event::Sample { tid: TID, origin: SampleOrigin::Sampler, stack });
        }
        self
    }

    pub fn sleep(&mut self, stack: &str, millis: i64) -> &mut Self {
        let user = StackBuf::Frames(self.frames(stack));
        let wait = WaitRecord {
            tid: TID,
            start: self.now,
            nanos: (millis * MILLISECOND) as u64,
            count: 1,
            cause: Cause::Sleep,
            stack: Some(0),
            waker: None,
        };
        let stacks =
            vec![WaitStack { user, kernel: vec!["do_nanosleep".into()], call: None }.into()];
        self.now.0 += millis * MILLISECOND;
        self.emit(Event::Waits(&WaitBatch { stacks, waits: vec![wait], ..WaitBatch::default() }));
        self
    }

    pub fn leak(&mut self, stack: &str, size: i64) -> &mut Self {
        let frames = self.frames(stack);
        self.now.0 += MILLISECOND;
        let address = self.now.0 as u64;
        self.emit(Event::Allocation { tid: TID, address, size, stack: Stack::Frames(&frames) });
        self
    }

    fn emit(&mut self, event: Event<'_>) {
        self.encoder.emit(Stamp::new(self.now, PID), event).unwrap();
    }

    fn frames(&mut self, stack: &str) -> Vec<Frame> {
        let mut frames = Vec::new();
        for name in stack.rsplit(';') {
            frames.push(match name.split_once('@') {
                // A reader looks up the byte before a return address.
                Some(_) => Frame::user(self.address_of(name) + u64::from(!frames.is_empty())),
                None => Frame::from_name(name),
            });
        }
        frames
    }

    /// Maps and names a native frame when it is first used.
    fn address_of(&mut self, name: &str) -> u64 {
        let known = self.native_frames.iter().position(|known| known == name);
        let offset = 0x1000 * (known.unwrap_or(self.native_frames.len()) as u64 + 1);
        if known.is_none() {
            self.native_frames.push(name.into());
            let (function, library) = name.split_once('@').unwrap();
            let path = format!("/nowhere/{library}");
            self.emit(Event::Map(MappedCode {
                addresses: offset..offset + 0x1000,
                offset,
                inode: 1,
                path: path.as_bytes(),
                build_id: None,
            }));
            let mut symbol = SymbolInfo::unnamed(offset);
            if !function.is_empty() {
                symbol.frames.push(SourceFrame::named(function));
            }
            let entry = SymbolEntry { module: ModuleId::of_map(&path, 1, None), offset, symbol };
            self.emit(Event::Symbols(&SymbolBatch::new(vec![entry], 0)));
        }
        offset
    }
}

/// Writes the capture of a web application in the folder `root`. Both it and Flask have an `app.py`
/// with a function `handle`. Its own `handle` takes `handle_millis` at line 12.
pub fn write_web_app(sandbox: &Sandbox, name: &str, root: &str, handle_millis: usize) {
    let flask = format!("{START};{EVAL};handle ({root}/venv/flask/app.py:880)");
    let view =
        |function: &str, line: u32| format!("{flask};{function} ({root}/shop/app.py:{line})");
    let numpy = "PyObject_Vectorcall@python3.11;matmul@_umath.so";
    let threading = "Event.wait (/usr/lib/python3.11/threading.py:622)";
    ScriptCapture::new(sandbox, name)
        .samples(&format!("{START};Py_Initialize@python3.11;read@libc.so.6"), 2)
        .samples(&flask, 8)
        .samples(&format!("{};@python3.11;memcpy@libc.so.6", view("handle", 12)), handle_millis)
        .samples(&view("handle", 13), 10)
        .samples(&format!("{};{numpy};dgemm@libblas.so.3", view("multiply", 20)), 20)
        .sleep(&format!("{};@python3.11;clock_nanosleep@libc.so.6", view("nap", 30)), 300)
        .sleep(&format!("{};{threading};acquire@_thread.so", view("join", 35)), 100)
        .leak(&format!("{};@python3.11;[mmap]", view("remember", 40)), 3_000)
        .leak(&format!("{};_PyMem_RawMalloc@python3.11", view("remember", 41)), 1_000)
        .leak(&format!("{};{numpy}", view("multiply", 20)), 2_000);
}
