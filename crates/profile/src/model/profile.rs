//! The profile itself, which holds all the other types of the model.

use syscap_capture::arguments;
use syscap_capture::overlap::SampleExtent;
use syscap_symbols::SymbolDirs;

use super::{
    CaptureInfo, CodeTable, Events, Heap, Process, ProcessId, Sample, Scheduling, Stacks, Thread,
    ThreadId, Total, Wait,
};

pub struct Profile {
    pub info: CaptureInfo,
    pub code: CodeTable,
    pub stacks: Stacks,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    /// The samples, in time order.
    pub samples: Vec<Sample>,
    pub waits: Vec<Wait>,
    pub scheduling: Scheduling,
    pub heap: Heap,
    pub totals: Vec<Total>,
    pub events: Events,
    /// The user's folders in which the profile's binaries may be.
    pub(crate) symbol_dirs: SymbolDirs,
}

impl Profile {
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    pub fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.0 as usize]
    }

    /// The processes that have samples, and the time that those samples span.
    pub fn sample_extent(&self) -> SampleExtent {
        let mut extent = SampleExtent::default();
        for sample in &self.samples {
            let process = self.process(self.thread(sample.thread).process);
            extent.add(process.pid, sample.time);
        }
        extent
    }

    /// Removes the arguments from every command line, including those that titles are made of.
    pub fn remove_arguments(&mut self) {
        for recording in self.info.parts.iter_mut().filter_map(|part| part.recording.as_mut()) {
            recording.target = arguments::target_of(recording);
        }
        for process in &mut self.processes {
            process.command_line = arguments::program_of(&process.command_line).into();
            process.name = arguments::without_options(&process.name).into();
        }
        for thread in &mut self.threads {
            thread.name = arguments::without_options(&thread.name).into();
            thread.program = arguments::without_options(&thread.program).into();
        }
        for waker in &mut self.scheduling.wakers {
            waker.name = arguments::without_options(&waker.name).into();
        }
    }
}
