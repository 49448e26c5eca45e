//! Chooses the sources of a recording: the best that the machine allows.

use anyhow::{Result, bail, ensure};

use super::agent::Agent;
use super::collector::Collector;
use super::counters::Counters;
use super::perf::{Access, Perf};
use super::traces::Traces;
use super::waits::Polled;
use super::{Options, Sampler, Source, Target};
use crate::capture::extension;

pub struct Sources {
    /// In the order in which they are drained and finished.
    pub all: Vec<Box<dyn Source>>,
    /// Whether the kernel tells of the command's start and end.
    pub has_perf: bool,
}

/// Fills in `how` with what was chosen.
pub fn choose(options: &Options, how: &mut extension::Recording) -> Result<Sources> {
    let is_command = options.target == Target::Command;
    let signal_period =
        options.sampling.filter(|it| is_command && it.event.is_cpu_time()).map(|it| it.period);
    let can_do_without = is_command
        && (options.sampling.is_none()
            || options.sampler == Sampler::Auto && signal_period.is_some());
    let refusal = can_do_without.then(Access::probe).and_then(Result::err);

    let mut all: Vec<Box<dyn Source>> = Vec::new();
    let has_perf = refusal.is_none() && options.sampler != Sampler::Signal;
    if has_perf {
        all.push(Box::new(Perf::open(
            &options.target,
            options.sampling.as_ref(),
            options.waits,
            how,
        )?));
    }
    let mut address = String::new();
    if !options.command.is_empty() {
        let collector = Collector::open(options.heap_interval)?;
        address = collector.address();
        all.push(Box::new(collector));
        all.push(Box::new(Traces::new(options.trace_variables.clone())));
    }
    match (signal_period, refusal) {
        _ if has_perf => {}
        (Some(period), refusal) => {
            all.push(Box::new(Agent::install(period, address, how)?));
            how.notes
                .extend(refusal.map(|it| format!("perf events are not allowed: {}", it.reason)));
        }
        (None, Some(_)) => {
            how.notes.push("perf events are not allowed, so children were not followed".into())
        }
        (None, None) => bail!(
            "--sampler signal samples the CPU time of a command; -p, -a and --event need perf"
        ),
    }
    if options.waits && !has_perf {
        ensure!(
            options.series.is_none(),
            "--waits needs perf events to go with --rotate or --last"
        );
        all.push(Box::new(Polled::default()));
    }
    if options.counters {
        all.push(Box::new(Counters::new(options.target != Target::System)));
    }
    Ok(Sources { all, has_perf })
}
