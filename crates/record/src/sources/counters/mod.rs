//! The source of counters about the machine and the target, under the names that Sysprof draws.

mod machine;

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use machine::{CounterReading, MachineCounters};
use syscap_base::procfs;
use syscap_capture::Event;
use syscap_format::{Counter, CounterId, CounterValue, Pid};

use crate::context::{SourceContext, global_stamp};
use crate::source::Source;

const INTERVAL: Duration = Duration::from_millis(100);
/// The kernel counts CPU time in hundredths of a second, so a shorter last interval is only noise.
const MIN_LAST_INTERVAL: Duration = Duration::from_millis(30);
/// With more processes than this, reading their sizes would cost more than sampling them does.
const MAX_PROCESSES: usize = 256;
/// The limit on the values in one event, which must fit in a capture frame.
const MAX_VALUES_PER_EVENT: usize = 4096;

pub struct CounterSource {
    machine: MachineCounters,
    has_target: bool,
    /// The counters that the current segment defines, by category and name.
    ids: HashMap<(&'static str, String), CounterId>,
    last_read: Instant,
}

impl CounterSource {
    /// `has_target` is false when the whole system is recorded.
    pub fn new(has_target: bool) -> Self {
        Self {
            machine: MachineCounters::new("/".into()),
            has_target,
            ids: HashMap::default(),
            last_read: Instant::now(),
        }
    }

    fn read(&mut self, context: &mut SourceContext) -> Result<()> {
        let previous_read = std::mem::replace(&mut self.last_read, Instant::now());
        let mut readings = self.machine.read(previous_read.elapsed().as_secs_f64());
        if self.has_target {
            readings.extend(resident_memory(context.processes().running()));
        }

        let stamp = global_stamp();
        let mut values = Vec::new();
        for CounterReading { category, name, description, value } in readings {
            let key = (category, name);
            let id = match self.ids.get(&key) {
                Some(&id) => id,
                None => {
                    let id = context.new_counter_id();
                    let counter = Counter::new(id, category, &key.1, value).described(description);
                    context.emit(stamp, Event::CounterDefinitions(&[counter]))?;
                    self.ids.insert(key, id);
                    id
                }
            };
            values.push((id, value.into()));
        }
        for values in values.chunks(MAX_VALUES_PER_EVENT) {
            context.emit(stamp, Event::CounterValues(values))?;
        }
        Ok(())
    }
}

fn resident_memory(pids: Vec<Pid>) -> Option<CounterReading> {
    if pids.len() > MAX_PROCESSES {
        return None;
    }
    let bytes: u64 = pids.into_iter().filter_map(procfs::resident_bytes).sum();
    (bytes > 0).then(|| CounterReading {
        category: "Process",
        name: "Resident".into(),
        description: "Bytes that the recorded processes have in RAM",
        value: CounterValue::Int(bytes as i64),
    })
}

impl Source for CounterSource {
    fn start(&mut self, context: &mut SourceContext) -> Result<()> {
        self.read(context)
    }

    fn poll_timeout(&self) -> Option<Duration> {
        Some(INTERVAL.saturating_sub(self.last_read.elapsed()))
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        if self.last_read.elapsed() >= INTERVAL { self.read(context) } else { Ok(()) }
    }

    fn begin_segment(&mut self, _: &mut SourceContext) -> Result<()> {
        self.ids.clear();
        Ok(())
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        if self.last_read.elapsed() >= MIN_LAST_INTERVAL { self.read(context) } else { Ok(()) }
    }
}
