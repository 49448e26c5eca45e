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
    /// Whether a life has no end, and so does not list the blocks that it left.
    pub is_cut: bool,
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

/// The high-water mark of blocks, or of mappings.
#[derive(Default)]
struct Mark {
    live: u64,
    highest: u64,
    rises: u64,
    time: Option<Nanos>,
}

impl Mark {
    #[inline(always)]
    fn raise(&mut self, time: Nanos) {
        if self.live > self.highest {
            (self.highest, self.rises, self.time) = (self.live, self.rises + 1, Some(time));
        }
    }
}

impl Tally {
    /// A high-water mark is that of all the lives that `wants` picks together, within `windows`.
    /// Only blocks that were allocated within those count otherwise. `duration` is the capture's.
    pub fn of(
        heap: &Heap,
        wants: impl Fn(&Life) -> bool,
        windows: &Windows,
        duration: Nanos,
    ) -> Self {
        let mut tally = Self { sites: vec![Usage::default(); heap.sites.len()], ..Self::default() };
        let (mut marks, kind) =
            (<[Mark; 2]>::default(), |site: usize| usize::from(heap.sites[site].is_mapping));
        let (stretch, mut stretch_end) = ((duration.0 / POINTS).max(100_000), i64::MIN);
        let (mut last_time, mut is_inside) = (None, false);
        let live = |marks: &[Mark; 2]| marks[0].live.saturating_add(marks[1].live);
        let is_sound = heap.replay(wants, |life, event, is_real| {
            let (Self { sites, sizes, .. }, index) = (&mut tally, event.site as usize);
            if event.act == Act::Leave {
                let bytes = if windows.contains(event.time) { heap.bytes(life, &event) } else { 0 };
                sites[index].leaked = sites[index].leaked.saturating_add(bytes);
                return;
            }
            if last_time != Some(event.time) {
                // What was live as a window began counts for it, even if nothing happened in there.
                let since = last_time.replace(event.time).unwrap_or(event.time);
                for mark in marks
                    .iter_mut()
                    .filter(|it| it.live > it.highest && windows.overlap(since..event.time) > 0)
                {
                    mark.raise(since.max(windows.bounds.start));
                }
                is_inside = windows.contains(event.time);
                if event.time.0 >= stretch_end {
                    // It stays at its last size until the next event.
                    let is_quiet = !sizes.is_empty() && event.time.0 - stretch_end > stretch;
                    sizes.extend(is_quiet.then_some((Nanos(stretch_end), live(&marks))));
                    sizes.push((event.time, live(&marks)));
                    stretch_end = event.time.0.saturating_add(stretch);
                }
            }
            if event.act == Act::End {
                for index in life.sites.clone() {
                    let (site, mark) = (&mut sites[index], &mut marks[kind(index)]);
                    site.catch_up(mark.rises);
                    site.leaked = if is_real { site.leaked } else { site.live };
                    mark.live = mark.live.saturating_sub(std::mem::take(&mut site.live));
                }
                tally.is_cut |= !is_real;
                return;
            }
            let (site, mark, bytes) =
                (&mut sites[index], &mut marks[kind(index)], heap.bytes(life, &event));
            site.catch_up(mark.rises);
            if matches!(event.act, Act::Free | Act::FreeSoon) {
                let bytes = bytes.min(site.live);
                (site.live, mark.live) = (site.live - bytes, mark.live.saturating_sub(bytes));
                site.short_lived += u64::from(event.act == Act::FreeSoon && is_inside);
                return;
            }
            (site.live, mark.live) =
                (site.live.saturating_add(bytes), mark.live.saturating_add(bytes));
            if is_inside {
                mark.raise(event.time);
            }
            if is_inside && event.act == Act::Allocate {
                site.allocated = site.allocated.saturating_add(bytes);
                site.allocations += heap.weight(life, &event);
                site.recorded += 1;
            }
            sizes.last_mut().into_iter().for_each(|(_, most)| *most = live(&marks).max(*most));
        });
        tally
            .sites
            .iter_mut()
            .enumerate()
            .for_each(|(index, site)| site.catch_up(marks[kind(index)].rises));
        (tally.is_damaged, tally.peak_time) = (!is_sound, marks[0].time.or(marks[1].time));
        tally
    }
}
