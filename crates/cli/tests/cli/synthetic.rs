//! Small synthetic captures, in which every figure is known exactly.

use syscap_format::{Nanos, Pid, Stamp, Tid, Writer};

use crate::sandbox::Sandbox;

pub struct CaptureBuilder {
    pub writer: Writer,
    /// The time of the next event, in nanoseconds. Each sample advances it by a millisecond.
    now: i64,
}

impl CaptureBuilder {
    /// Starts a capture like one that syscap records at 1,000 Hz, on the machine with this boot id.
    pub fn recorded(sandbox: &Sandbox, name: &str, boot_id: &str) -> Self {
        let mut capture = Self::foreign(sandbox, name);
        let settings = format!(
            r#"{{"sampler":"perf","period":1000000,"is_cpu_time":true,"target":"app","boot_id":"{boot_id}"}}"#
        );
        capture.writer.metadata(capture.stamp(-1), "syscap.recording/1", settings).unwrap();
        capture.writer.metadata(capture.stamp(-1), "syscap.end/1", "{}").unwrap();
        capture
    }

    /// Starts a capture like one from another recorder, without syscap's metadata.
    pub fn foreign(sandbox: &Sandbox, name: &str) -> Self {
        Self { writer: Writer::create(sandbox.path(name)).unwrap(), now: 1_000_000_000 }
    }

    pub fn stamp(&self, pid: i32) -> Stamp {
        Stamp::new(Nanos(self.now), Pid(pid))
    }

    /// Records that the process `pid` executes the program `name`.
    pub fn program(&mut self, pid: i32, name: &str) -> &mut Self {
        let program = serde_json::json!({ "name": name, "exec": true }).to_string();
        self.writer.metadata(self.stamp(pid), "syscap.program/1", program).unwrap();
        self.writer.process(self.stamp(pid), name).unwrap();
        self
    }

    /// Adds `count` samples of a stack that is given outermost first.
    pub fn samples(&mut self, (pid, tid): (i32, i32), stack: &[&str], count: usize) -> &mut Self {
        let stack: Vec<u64> =
            stack.iter().rev().map(|name| self.writer.intern_name(name).unwrap()).collect();
        for _ in 0..count {
            self.writer.sample(self.stamp(pid).on_cpu(0), Tid(tid), &stack).unwrap();
            self.now += 1_000_000;
        }
        self
    }
}

/// Creates a sandbox whose `capture.syscap` is the capture in `first-release.hex`.
pub fn first_release() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("sed 's/#.*//' $FIXTURES/first-release.hex | xxd -r -p >capture.syscap");
    sandbox
}

/// Creates a sandbox whose `capture.syscap` has 100 ms in two processes, with recursion and with a
/// function that has two callers.
pub fn example() -> Sandbox {
    let sandbox = Sandbox::new();
    CaptureBuilder::recorded(&sandbox, "capture.syscap", "one")
        .program(10, "app")
        .samples((10, 10), &["main", "parse", "parse", "copy"], 40)
        .samples((10, 10), &["main", "parse"], 10)
        .samples((10, 11), &["worker", "copy"], 25)
        .samples((10, 11), &["[truncated]", "copy"], 5)
        .program(20, "tool")
        .samples((20, 20), &["main"], 20);
    sandbox
}
