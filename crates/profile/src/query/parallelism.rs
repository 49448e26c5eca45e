//! Measures how many threads had work at each time.

use std::ops::Range;

use syscap_format::Nanos;

use super::activity::Activity;
use crate::model::{length, overlap};

const SLICES: usize = 200;
/// A slice is serial if, on average, fewer threads than this were running or ready to run.
const MAX_SERIAL_THREADS: f64 = 1.3;
/// Shorter serial phases are not listed.
const MIN_PHASE_SLICES: usize = SLICES / 25;

pub struct Parallelism {
    /// The mean number of threads that were on a CPU.
    pub running: f64,
    /// The mean number of threads that were ready to run, but had no CPU.
    pub runnable: f64,
    pub serial_phases: Vec<SerialPhase>,
}

pub struct SerialPhase {
    pub span: Range<Nanos>,
    /// The mean number of threads that were running or ready to run.
    pub threads: f64,
}

impl Parallelism {
    pub fn new(activity: &Activity<'_>, span: &Range<Nanos>) -> Self {
        let slice_nanos = length(span).div_ceil(SLICES as u64).max(1);
        let edge = |index: usize| {
            Nanos(span.start.0.saturating_add_unsigned(slice_nanos.saturating_mul(index as u64)))
                .min(span.end)
        };
        let mut active = [0.0; SLICES];
        let mut add = |part: Range<Nanos>, sign: f64| {
            let first = (length(&(span.start..part.start)) / slice_nanos) as usize;
            for (index, sum) in active
                .iter_mut()
                .enumerate()
                .skip(first)
                .take_while(|(index, _)| edge(*index) < part.end)
            {
                let slice = edge(index)..edge(index + 1);
                *sum +=
                    sign * length(&overlap(&part, &slice)) as f64 / length(&slice).max(1) as f64;
            }
        };
        let mut running = 0.0;
        let mut runnable = 0.0;
        for (task, id) in activity.tasks.iter().zip(activity.ids()) {
            let life = overlap(&task.life, span);
            running += length(&life) as f64;
            add(life, 1.0);
            for (wait, part) in activity.waits_in(id, span.clone()) {
                running -= length(&part) as f64;
                if wait.cause.is_blocked() {
                    add(part, -1.0);
                } else {
                    runnable += length(&part) as f64;
                }
            }
        }

        let mut serial_phases = Vec::new();
        let mut index = 0;
        for slices in active.chunk_by(|a, b| (*a < MAX_SERIAL_THREADS) == (*b < MAX_SERIAL_THREADS))
        {
            if slices[0] < MAX_SERIAL_THREADS && slices.len() >= MIN_PHASE_SLICES {
                let threads = (slices.iter().sum::<f64>() / slices.len() as f64).max(0.0);
                serial_phases
                    .push(SerialPhase { span: edge(index)..edge(index + slices.len()), threads });
            }
            index += slices.len();
        }
        let elapsed = length(span).max(1) as f64;
        Self { running: (running / elapsed).max(0.0), runnable: runnable / elapsed, serial_phases }
    }
}
