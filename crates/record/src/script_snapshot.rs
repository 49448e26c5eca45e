//! Reads the script frames of another process's thread, which is blocked or stopped.

use foldhash::HashMap;
use syscap_capture::Frame;
use syscap_format::Pid;
use syscap_rt::label::MAX_NAME_LEN;
use syscap_rt::script::{NativeStack, ScriptStack, ScriptWalker, Thread, UnsupportedVersion};
use syscap_symbols::PagedMemory;

use crate::context::SourceContext;
use crate::processes::{TrackedProcess, code_of};

pub struct ScriptSnapshot {
    stack: Box<ScriptStack>,
    /// The name of the frame that each word in the stack stands for.
    names: HashMap<u64, Vec<u8>>,
}

impl ScriptSnapshot {
    pub fn take(
        walker: &mut ScriptWalker,
        memory: &PagedMemory,
        thread: &Thread<'_>,
    ) -> Result<Self, UnsupportedVersion> {
        let mut snapshot = Self { stack: Box::default(), names: HashMap::default() };
        let mut buffer = [0; MAX_NAME_LEN];
        walker.walk(memory, thread, &mut snapshot.stack, &mut |label| {
            let word = label.address();
            snapshot.names.entry(word).or_insert_with(|| {
                let len = label.write_name(&mut buffer);
                buffer[..len].to_vec()
            });
            word
        })?;
        Ok(snapshot)
    }

    /// The frame that each word of a script frame stands for.
    pub fn frames(&self, pid: Pid, context: &mut SourceContext) -> HashMap<u64, Frame> {
        self.names.iter().map(|(&word, name)| (word, context.script_frame(pid, name))).collect()
    }

    /// Returns the words of the thread's native and script frames in one order, leaf first.
    pub fn merge(&mut self, native: &NativeStack<'_>, process: &TrackedProcess) -> Vec<u64> {
        let segment_at = |address| Some(process.maps().find(address)?.addresses.clone());
        self.stack.merge(native, &code_of(process), segment_at).collect()
    }
}
