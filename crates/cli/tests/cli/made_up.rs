//! Small captures written by hand, whose every figure is exact.

use syscap_format::{Nanos, Pid, Stamp, Tid, Writer};

use crate::sandbox::Sandbox;

pub struct MadeUp {
    pub writer: Writer,
    /// Each sample comes a millisecond after the last.
    now: i64,
}

impl MadeUp {
    /// As syscap records at 1,000 Hz, on the boot `boot`.
    pub fn recorded(sandbox: &Sandbox, name: &str, boot: &str) -> Self {
        let mut capture = Self::foreign(sandbox, name);
        let how = format!(
            r#"{{"sampler":"perf","period":1000000,"is_cpu_time":true,"target":"app","boot_id":"{boot}"}}"#
        );
        capture.writer.metadata(capture.stamp(-1), "syscap.recording/1", how).unwrap();
        capture.writer.metadata(capture.stamp(-1), "syscap.end/1", "{}").unwrap();
        capture
    }

    /// As another program records.
    pub fn foreign(sandbox: &Sandbox, name: &str) -> Self {
        Self { writer: Writer::create(sandbox.path(name)).unwrap(), now: 1_000_000_000 }
    }

    pub fn stamp(&self, pid: i32) -> Stamp {
        Stamp::new(Nanos(self.now), Pid(pid))
    }

    pub fn program(&mut self, pid: i32, name: &str) -> &mut Self {
        let program = serde_json::json!({ "name": name, "exec": true }).to_string();
        self.writer.metadata(self.stamp(pid), "syscap.program/1", program).unwrap();
        self.writer.process(self.stamp(pid), name).unwrap();
        self
    }

    /// `count` samples of a stack that is given outermost first.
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

/// 100 ms in two processes, with recursion and one function that has two callers.
pub fn example() -> Sandbox {
    let sandbox = Sandbox::new();
    MadeUp::recorded(&sandbox, "capture.syscap", "one")
        .program(10, "app")
        .samples((10, 10), &["main", "parse", "parse", "copy"], 40)
        .samples((10, 10), &["main", "parse"], 10)
        .samples((10, 11), &["worker", "copy"], 25)
        .samples((10, 11), &["[truncated]", "copy"], 5)
        .program(20, "tool")
        .samples((20, 20), &["main"], 20);
    sandbox
}
