//! Sums up allocations by site, in one pass.

use syscap_format::Nanos;

use super::{Heap, Life};
use crate::capture::heap::Act;
use crate::profile::Metric;
use crate::profile::filter::Windows;

/// About how many points the heap's size over time has.
const POINTS: i64 = 1000;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub allocated: u64,
    /// Sampled blocks stand for fractions.
    allocations: f64,
    pub short_lived: u64,
    pub peak: u64,
    pub leaked: u64,
    /// How many allocations are in the capture.
    pub recorded: u64,
    live: u64,
    /// How many times the high-water mark had risen when `peak` was last right.
    rises_seen: u64,
}

#[derive(Clone, Default)]
pub struct Tally {
    /// In the order of the heap's.
    pub sites: Vec<Usage>,
    pub peak_time: Option<Nanos>,
    /// The most bytes that were live in each stretch of time, from its first event on.
    pub sizes: Vec<(Nanos, u64)>,
    pub is_damaged: bool,
}

impl Usage {
    pub fn value(&self, metric: Metric) -> u64 {
        match metric {
            Metric::Allocations => self.allocations.round() as u64,
            Metric::ShortLived => self.short_lived,
            Metric::Peak => self.peak,
            Metric::Leaked => self.leaked,
            _ => self.allocated,
        }
    }

    /// If the mark has risen since this site last changed, it had then what it has now.
    #[inline(always)]
    fn catch_up(&mut self, rises: u64) {
        if self.rises_seen != rises {
            (self.peak, self.rises_seen) = (self.live, rises);
        }
    }
}

impl Tally {
    /// The high-water mark is that of all the lives that `wants` picks together, within `windows`.
    /// Only blocks that were allocated within those count otherwise. `duration` is the capture's.
    pub fn of(
        heap: &Heap,
        wants: impl Fn(&Life) -> bool,
        windows: &Windows,
        duration: Nanos,
    ) -> Self {
        let mut tally = Self { sites: vec![Usage::default(); heap.sites.len()], ..Self::default() };
        let (mut live, mut highest, mut rises) = (0u64, 0, 0);
        let (stretch, mut stretch_end) = ((duration.0 / POINTS).max(100_000), i64::MIN);
        let (mut last_time, mut is_inside) = (None, false);
        let is_sound = heap.replay(wants, |life, event, is_real| {
            let Self { sites, peak_time, sizes, .. } = &mut tally;
            if event.act == Act::Leave {
                let site = &mut sites[event.site as usize];
                let bytes = if windows.contains(event.time) { heap.bytes(life, &event) } else { 0 };
                site.leaked = site.leaked.saturating_add(bytes);
                return;
            }
            if last_time != Some(event.time) {
                // What was live as a window began counts for it, even if nothing happened in there.
                let since = last_time.replace(event.time).unwrap_or(event.time);
                if live > highest && windows.overlap(since..event.time) > 0 {
                    (highest, rises, *peak_time) = (live, rises + 1, Some(since));
                }
                is_inside = windows.contains(event.time);
                if event.time.0 >= stretch_end {
                    // It stays at its last size until the next event.
                    let is_quiet = sizes.last().is_some_and(|last| last.1 != live)
                        && event.time.0 - stretch_end > stretch;
                    sizes.extend(is_quiet.then_some((Nanos(stretch_end), live)));
                    sizes.push((event.time, live));
                    stretch_end = event.time.0.saturating_add(stretch);
                }
            }
            if event.act == Act::End {
                for site in &mut sites[life.sites.clone()] {
                    site.catch_up(rises);
                    site.leaked = if is_real { site.leaked } else { site.live };
                    live = live.saturating_sub(std::mem::take(&mut site.live));
                }
                return;
            }
            let (site, bytes) = (&mut sites[event.site as usize], heap.bytes(life, &event));
            site.catch_up(rises);
            if matches!(event.act, Act::Free | Act::FreeSoon) {
                let bytes = bytes.min(site.live);
                (site.live, live) = (site.live - bytes, live.saturating_sub(bytes));
                site.short_lived += u64::from(event.act == Act::FreeSoon && is_inside);
                return;
            }
            (site.live, live) = (site.live.saturating_add(bytes), live.saturating_add(bytes));
            if let Some((_, most)) = sizes.last_mut() {
                *most = live.max(*most);
            }
            if is_inside && event.act == Act::Allocate {
                site.allocated = site.allocated.saturating_add(bytes);
                site.allocations += heap.weight(life, &event);
                site.recorded += 1;
            }
            if is_inside && live > highest {
                (highest, rises, *peak_time) = (live, rises + 1, Some(event.time));
            }
        });
        tally.sites.iter_mut().for_each(|site| site.catch_up(rises));
        tally.is_damaged = !is_sound;
        tally
    }
}
