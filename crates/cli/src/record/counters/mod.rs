//! The source of counters about the machine and the target, under the names that Sysprof draws.

mod machine;

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use machine::{Machine, Reading};
use syscap_format::{Counter, CounterId, CounterValue, Pid, Stamp};

use super::{Recording, Source, now, procfs};

const EVERY: Duration = Duration::from_millis(100);
/// The kernel counts CPU time in hundredths of a second, so a shorter last stretch says nothing.
const SHORTEST: Duration = Duration::from_millis(30);
/// With more processes than this, reading their sizes would cost more than the sampling does.
const MOST_PROCESSES: usize = 256;

pub struct Counters {
    machine: Machine,
    has_target: bool,
    ids: HashMap<(&'static str, String), CounterId>,
    last: Instant,
}

impl Counters {
    /// `has_target` is false when the whole system is recorded.
    pub fn new(has_target: bool) -> Self {
        Self {
            machine: Machine::new("/".into()),
            has_target,
            ids: HashMap::default(),
            last: Instant::now(),
        }
    }

    fn read(&mut self, recording: &mut Recording) -> Result<()> {
        let seconds = std::mem::replace(&mut self.last, Instant::now()).elapsed().as_secs_f64();
        let mut readings = self.machine.read(seconds);
        let running = if self.has_target { recording.processes.running() } else { Vec::new() };
        if (1..=MOST_PROCESSES).contains(&running.len()) {
            let resident: u64 = running.into_iter().filter_map(procfs::resident_bytes).sum();
            let value = CounterValue::Int(resident as i64);
            let (category, description) =
                ("Process", "Bytes that the recorded processes have in RAM");
            readings.extend((resident > 0).then(|| Reading {
                category,
                name: "Resident".into(),
                description,
                value,
            }));
        }

        let (stamp, writer) = (Stamp::new(now(), Pid::NONE), &mut recording.writer);
        let mut values = Vec::new();
        for Reading { category, name, description, value } in readings {
            let key = (category, name);
            let id = match self.ids.get(&key) {
                Some(&id) => id,
                None => {
                    let id = writer.new_counter_id()?;
                    let counter = Counter::new(id, category, &key.1, value).described(description);
                    writer.define_counters(stamp, &[counter])?;
                    *self.ids.entry(key).or_insert(id)
                }
            };
            values.push((id, value.into()));
        }
        Ok(values.chunks(4096).try_for_each(|values| writer.set_counters(stamp, values))?)
    }
}

impl Source for Counters {
    fn start(&mut self, recording: &mut Recording) -> Result<()> {
        self.read(recording)
    }

    fn patience(&self) -> Option<Duration> {
        Some(EVERY.saturating_sub(self.last.elapsed()))
    }

    fn drain(&mut self, recording: &mut Recording) -> Result<()> {
        if self.last.elapsed() >= EVERY { self.read(recording) } else { Ok(()) }
    }

    fn begin_piece(&mut self, _: &mut Recording) -> Result<()> {
        self.ids.clear();
        Ok(())
    }

    fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        if self.last.elapsed() >= SHORTEST { self.read(recording) } else { Ok(()) }
    }
}
