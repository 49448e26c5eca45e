//! A sink for unit tests, which keeps the events that it receives.

use anyhow::Result;
use syscap_capture::metadata::Extension;
use syscap_capture::waits::WaitRecord;
use syscap_capture::{Event, Sink};
use syscap_format::{Nanos, Pid, Stamp};

use crate::context::SourceContext;

/// An id above the kernel's limit, so that no real process has it or the ids that follow it.
pub const PID: Pid = Pid(10_000_000);

pub fn at(time: i64, pid: Pid) -> Stamp {
    Stamp::new(Nanos(time), pid)
}

pub fn context() -> SourceContext<FakeSink> {
    SourceContext::new(FakeSink::default(), 0).unwrap()
}

#[derive(Default)]
pub struct FakeSink {
    /// One line for each event about a process, and for each warning. Ids count from [`PID`].
    lines: Vec<String>,
    pub waits: Vec<WaitRecord>,
    pub heap_chunks: Vec<Vec<u8>>,
}

impl FakeSink {
    pub fn take_lines(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }
}

impl Sink for FakeSink {
    fn emit(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()> {
        let text = match event {
            Event::Waits(batch) => {
                self.waits.extend(&batch.waits);
                return Ok(());
            }
            Event::HeapChunk(bytes) => {
                self.heap_chunks.push(bytes.to_vec());
                return Ok(());
            }
            Event::Fork { child } => format!("fork {}", child.0 - PID.0),
            Event::Exit => "exit".into(),
            Event::CommandLine(line) => format!("command {}", line.escape_ascii()),
            Event::Map(map) => format!("map {:?}", map.addresses),
            Event::Metadata(Extension::Program(program)) => {
                format!("{} {}", if program.exec { "exec" } else { "running" }, program.name)
            }
            Event::Metadata(Extension::ThreadName(thread)) => {
                format!("thread {} {}", thread.tid - PID.0, thread.name)
            }
            Event::Metadata(Extension::Warning(warning)) => format!("warning {}", warning.text),
            _ => return Ok(()),
        };
        self.lines.push(format!("{} @{}: {text}", stamp.pid.0 - PID.0, stamp.time.0));
        Ok(())
    }
}
