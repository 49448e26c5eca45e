//! Asks running runtimes to list their JIT code.
//!
//! A process is asked only once its stacks have JIT addresses without a name. Each request runs on a
//! thread of its own, since a runtime may take long to answer. .NET keeps its list up to date after
//! one request. The JVM writes a snapshot, and is asked again when its stacks show new code.

mod dotnet;
mod hotspot;
mod perf_data;
mod request;
mod temp_folder;

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use request::Answer;
use syscap_format::{Nanos, Pid};

use super::options;
use crate::context::SourceContext;
use crate::options::Options;
use crate::processes::{StackAddress, TrackedProcess};
use crate::source::Source;
use crate::target::Target;

/// How often the processes are checked for addresses without a name, and requests for an answer.
const CHECK_INTERVAL: Duration = Duration::from_millis(25);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The pause between two snapshots is at least this long, and this many times as long as one takes.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const PAUSE_FACTOR: u32 = 50;
/// New code may take the place of freed code, and then seems to have a name. So a snapshot of this
/// age is renewed after any new address, with a name or without.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_secs(5);
/// How long the end of a segment waits for answers. The samplers' rings fill up meanwhile.
const SEGMENT_END_TIMEOUT: Duration = Duration::from_millis(30);
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CodeListRequester {
    is_enabled: bool,
    /// Whether the recording is expected to last until its runtimes have exited.
    awaits_exits: bool,
    processes: HashMap<Pid, AskedProcess>,
    next_check: Instant,
}

struct AskedProcess {
    /// When the process executed its program, which tells that program from the next.
    exec_time: Option<Nanos>,
    state: State,
    /// What the reader of each segment must know about the names of this process.
    warning: Option<String>,
}

enum State {
    Unasked,
    /// The runtime was not ready at this time.
    Starting(Instant),
    /// A thread is asking, about these addresses.
    Asking(JoinHandle<Answer>, HashSet<StackAddress>),
    Snapshot(Snapshot),
    /// The JVM will list its code as it exits.
    ListsAtExit,
    /// .NET adds to its list for as long as this is kept.
    Listing {
        _session: dotnet::PerfMapSession,
    },
    /// Asking again would not help.
    Done,
}

struct Snapshot {
    time: Instant,
    pause: Duration,
    /// The addresses that were asked about, and that the runtime has no name for.
    unlisted: HashSet<StackAddress>,
    /// How many distinct addresses the stacks of the process had shown.
    address_count: usize,
}

/// Why the processes are being checked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Routine,
    /// The addresses that have no name now will never get one.
    LastChance,
}

impl CodeListRequester {
    pub fn new(options: &Options) -> Self {
        Self {
            // A recording of the whole system only observes, since nobody has chosen its processes.
            is_enabled: options::are_wanted(options) && options.target != Target::System,
            awaits_exits: options.target == Target::Command
                && options.duration.is_none()
                && options.segmentation.is_none(),
            processes: HashMap::default(),
            next_check: Instant::now(),
        }
    }

    /// Starts a request to each process that needs one.
    fn ask(&mut self, occasion: Occasion, context: &mut SourceContext) {
        if !self.is_enabled {
            return;
        }
        let tracker = context.processes();
        let exec_time = |pid| tracker.last_execs().get(&pid).map(|exec| exec.time);
        self.processes.retain(|&pid, asked| {
            matches!(asked.state, State::Asking(..))
                || (tracker.is_running(pid) && asked.exec_time == exec_time(pid))
        });
        let can_wait_for_exit = self.awaits_exits && occasion == Occasion::Routine;
        for pid in tracker.running() {
            let Some(process) = tracker.get(pid).filter(|it| it.data.has_jit_code) else {
                continue;
            };
            let asked = self.processes.entry(pid).or_insert_with(|| AskedProcess {
                exec_time: exec_time(pid),
                state: State::Unasked,
                warning: None,
            });
            if !asked.state.is_due(process, occasion) {
                continue;
            }
            let thread = std::thread::Builder::new().name("syscap-ask".into());
            // Without a thread now, the next check tries again.
            if let Ok(thread) = thread.spawn(move || request::ask(pid, can_wait_for_exit)) {
                asked.state = State::Asking(thread, unnamed(process).collect());
            }
        }
    }

    /// Takes in the answers that have arrived. Returns whether any is still awaited.
    fn collect(&mut self, context: &mut SourceContext) -> Result<bool> {
        for (&pid, asked) in &mut self.processes {
            asked.state = match std::mem::replace(&mut asked.state, State::Done) {
                State::Asking(thread, addresses) if thread.is_finished() => {
                    // A thread that panicked has printed why.
                    let answer = thread.join().unwrap_or(Answer::NoRuntime { jitdump: None });
                    asked.accept(pid, answer, addresses, context)?
                }
                other => other,
            };
        }
        Ok(self.is_asking())
    }

    fn is_asking(&self) -> bool {
        self.processes.values().any(|asked| matches!(asked.state, State::Asking(..)))
    }

    /// Gets the lists that are still missing, for at most `timeout`. Returns whether all came.
    fn ask_and_wait(&mut self, timeout: Duration, context: &mut SourceContext) -> Result<bool> {
        let deadline = Instant::now() + timeout;
        // A request that is under way may have started before the latest code was compiled.
        for _ in 0..2 {
            self.ask(Occasion::LastChance, context);
            while self.collect(context)? {
                if Instant::now() >= deadline {
                    return Ok(false);
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(true)
    }
}

impl State {
    fn is_due(&self, process: &TrackedProcess, occasion: Occasion) -> bool {
        match self {
            Self::Unasked => unnamed(process).next().is_some(),
            Self::Starting(time) => time.elapsed() >= RETRY_PAUSE,
            Self::ListsAtExit => occasion == Occasion::LastChance,
            Self::Snapshot(Snapshot { time, pause, unlisted, address_count }) => {
                let age = time.elapsed();
                let is_stale =
                    age >= MAX_SNAPSHOT_AGE && process.data.requested.len() != *address_count;
                (age >= *pause || occasion == Occasion::LastChance)
                    && (is_stale || unnamed(process).any(|address| !unlisted.contains(&address)))
            }
            Self::Asking(..) | Self::Listing { .. } | Self::Done => false,
        }
    }
}

impl AskedProcess {
    /// Reads the list that `answer` announces, and returns the next state.
    fn accept(
        &mut self,
        pid: Pid,
        answer: Answer,
        mut addresses: HashSet<StackAddress>,
        context: &mut SourceContext,
    ) -> Result<State> {
        let not_before = context.processes().start_unix_time();
        let Some(process) = context.processes_mut().get_mut(pid) else { return Ok(State::Done) };
        let data = &mut process.data;
        if let Answer::NoRuntime { jitdump: Some(path) } = &answer
            && data.jit.functions.is_empty()
        {
            // Unlike perf, the signal sampler reports only the mappings that stacks pass through.
            data.jit.notice_map(path);
        }
        data.jit.catch_up(pid, not_before, true);
        let (state, warning) = match answer {
            Answer::Starting => (State::Starting(Instant::now()), None),
            Answer::NoRuntime { .. } | Answer::AlreadyListing => (State::Done, None),
            Answer::ListsAtExit => (State::ListsAtExit, None),
            Answer::Listing(session) => (State::Listing { _session: session }, None),
            Answer::Refused(warning) => (State::Done, Some(warning)),
            Answer::Snapshot(map) => {
                addresses.retain(|it| data.jit.functions.find(it.instruction()).is_none());
                let snapshot = Snapshot {
                    time: Instant::now(),
                    pause: MIN_PAUSE.max(map.duration * PAUSE_FACTOR),
                    unlisted: addresses,
                    address_count: data.requested.len(),
                };
                (State::Snapshot(snapshot), map.warning.clone())
            }
        };
        if let Some(warning) = warning {
            self.warning = Some(warning.clone());
            context.warn(warning)?;
        }
        Ok(state)
    }
}

/// The sampled JIT addresses of a process that its runtime has not listed.
fn unnamed(process: &TrackedProcess) -> impl Iterator<Item = StackAddress> {
    let data = &process.data;
    let addresses = data.unresolved_jit.iter().copied();
    addresses.filter(|address| data.jit.functions.find(address.instruction()).is_none())
}

impl Source for CodeListRequester {
    fn poll_timeout(&self) -> Option<Duration> {
        self.is_asking().then_some(CHECK_INTERVAL)
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        let now = Instant::now();
        if now >= self.next_check {
            self.next_check = now + CHECK_INTERVAL;
            self.collect(context)?;
            self.ask(Occasion::Routine, context);
        }
        Ok(())
    }

    fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.ask_and_wait(SEGMENT_END_TIMEOUT, context).map(drop)
    }

    fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        for warning in self.processes.values().filter_map(|asked| asked.warning.as_ref()) {
            context.warn(warning)?;
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        if self.ask_and_wait(FINISH_TIMEOUT, context)? {
            return Ok(());
        }
        context.warn(
            "some JIT code has no names, because its runtime did not list it in time; record for \
             longer, and let the program run until the recording has ended",
        )
    }
}
