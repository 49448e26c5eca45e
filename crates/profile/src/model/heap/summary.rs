//! Sums allocations by site, in one pass over the heap's events.
//!
//! A site's share of the peak is what it had live when the high-water mark last rose. To copy every
//! site's figure at each rise would be too slow. Instead the mark counts its rises, and a site saves
//! its figure just before it changes, if the mark has risen since its previous change.

use syscap_capture::heap::{HeapAction, HeapEvent};
use syscap_format::Nanos;

use super::{Heap, ProcessHeap};
use crate::model::{Metric, TimeWindows};

/// The approximate number of points in the graph of the heap's size.
const SIZE_POINTS: i64 = 1000;
const MIN_BUCKET_NANOS: i64 = 100_000;

#[derive(Clone, Default)]
pub struct HeapSummary {
    /// The usage of each site, in the order of [`Heap::sites`].
    pub sites: Vec<SiteUsage>,
    pub peak_time: Option<Nanos>,
    /// The heap's size over time: the start of each bucket, and the most bytes that were live in it.
    pub sizes: Vec<(Nanos, u64)>,
    pub is_damaged: bool,
    /// Whether a process heap lacks its end, and so does not list its unfreed blocks.
    pub is_incomplete: bool,
}

#[derive(Clone, Copy, Default)]
pub struct SiteUsage {
    pub allocated: u64,
    /// The estimated number of allocations. A sampled block stands for a fractional number.
    allocations: f64,
    pub short_lived: u64,
    pub peak: u64,
    pub leaked: u64,
    /// The number of allocations that the capture holds.
    pub recorded: u64,
    live: u64,
    /// How many times the high-water mark had risen when `peak` was last updated.
    rises_seen: u64,
}

impl SiteUsage {
    pub fn value(&self, metric: Metric) -> u64 {
        match metric {
            Metric::Allocations => self.allocations.round() as u64,
            Metric::ShortLived => self.short_lived,
            Metric::Peak => self.peak,
            Metric::Leaked => self.leaked,
            _ => self.allocated,
        }
    }

    /// If the mark has risen since the site last changed, the site then had what it has now.
    #[inline(always)]
    fn update_peak(&mut self, mark: &HighWaterMark) {
        if self.rises_seen != mark.rises {
            self.peak = self.live;
            self.rises_seen = mark.rises;
        }
    }
}

#[derive(Default)]
struct HighWaterMark {
    live: u64,
    highest: u64,
    rises: u64,
    time: Option<Nanos>,
}

impl HighWaterMark {
    #[inline(always)]
    fn raise(&mut self, time: Nanos) {
        if self.live > self.highest {
            self.highest = self.live;
            self.rises += 1;
            self.time = Some(time);
        }
    }
}

impl HeapSummary {
    /// Sums the process heaps that pass `include`. The peak is that of all of them together, within
    /// `windows`. The other figures count only the blocks that were allocated within `windows`.
    /// `duration` is the length of the capture.
    pub(crate) fn new(
        heap: &Heap,
        include: impl Fn(&ProcessHeap) -> bool,
        windows: &TimeWindows,
        duration: Nanos,
    ) -> Self {
        let mut summarizer = Summarizer {
            heap,
            windows,
            summary: Self {
                sites: vec![SiteUsage::default(); heap.sites.len()],
                ..Self::default()
            },
            marks: Default::default(),
            bucket_nanos: (duration.0 / SIZE_POINTS).max(MIN_BUCKET_NANOS),
            bucket_end: i64::MIN,
            time: None,
            is_in_window: false,
        };
        let is_valid = heap.replay(include, |process, event, is_recorded| {
            summarizer.add(process, event, is_recorded)
        });

        let Summarizer { mut summary, marks, .. } = summarizer;
        for (index, site) in summary.sites.iter_mut().enumerate() {
            site.update_peak(&marks[mark_index(heap, index)]);
        }
        summary.is_damaged = !is_valid;
        summary.peak_time = marks[0].time.or(marks[1].time);
        summary
    }
}

struct Summarizer<'a> {
    heap: &'a Heap,
    windows: &'a TimeWindows,
    summary: HeapSummary,
    /// The high-water mark of the allocator's blocks, and that of anonymous mappings.
    marks: [HighWaterMark; 2],
    bucket_nanos: i64,
    /// The end of the last bucket in the summary's sizes.
    bucket_end: i64,
    /// The time of the latest event.
    time: Option<Nanos>,
    /// Whether the windows contain that time.
    is_in_window: bool,
}

#[inline(always)]
fn mark_index(heap: &Heap, site: usize) -> usize {
    usize::from(heap.sites[site].is_mapping)
}

#[inline(always)]
fn live_bytes(marks: &[HighWaterMark; 2]) -> u64 {
    marks[0].live.saturating_add(marks[1].live)
}

impl Summarizer<'_> {
    #[inline(always)]
    fn add(&mut self, process: &ProcessHeap, event: HeapEvent, is_recorded: bool) {
        let index = event.site as usize;
        if event.action == HeapAction::Unfreed {
            if self.windows.contains_in(self.heap.sites[index].thread, event.time) {
                let site = &mut self.summary.sites[index];
                site.leaked = site.leaked.saturating_add(self.heap.bytes(process, &event));
            }
            return;
        }
        if self.time != Some(event.time) {
            self.advance_to(event.time);
        }
        if event.action == HeapAction::End {
            self.end_process(process, is_recorded);
            return;
        }

        let is_kept = self.is_in_window
            && (!self.windows.is_by_thread()
                || self.windows.contains_in(self.heap.sites[index].thread, event.time));
        let site = &mut self.summary.sites[index];
        let mark = &mut self.marks[mark_index(self.heap, index)];
        let bytes = self.heap.bytes(process, &event);
        site.update_peak(mark);
        if matches!(event.action, HeapAction::Free | HeapAction::FreeShortLived) {
            let bytes = bytes.min(site.live);
            site.live -= bytes;
            mark.live = mark.live.saturating_sub(bytes);
            site.short_lived += u64::from(event.action == HeapAction::FreeShortLived && is_kept);
            return;
        }
        site.live = site.live.saturating_add(bytes);
        mark.live = mark.live.saturating_add(bytes);
        if self.is_in_window {
            mark.raise(event.time);
            if event.action == HeapAction::Allocate && is_kept {
                site.allocated = site.allocated.saturating_add(bytes);
                site.allocations += self.heap.weight(process, &event);
                site.recorded += 1;
            }
        }
        if let Some((_, size)) = self.summary.sizes.last_mut() {
            *size = live_bytes(&self.marks).max(*size);
        }
    }

    #[inline(always)]
    fn advance_to(&mut self, time: Nanos) {
        // The bytes that were live when a window began count for it, even if it holds no event.
        let previous = self.time.replace(time).unwrap_or(time);
        for mark in &mut self.marks {
            if mark.live > mark.highest && self.windows.overlap_nanos(previous..time) > 0 {
                mark.raise(previous.max(self.windows.bounds.start));
            }
        }
        self.is_in_window = self.windows.contains(time);
        if time.0 >= self.bucket_end {
            let sizes = &mut self.summary.sizes;
            let live = live_bytes(&self.marks);
            // During a gap between events, the heap stays at its last size.
            if !sizes.is_empty() && time.0 - self.bucket_end > self.bucket_nanos {
                sizes.push((Nanos(self.bucket_end), live));
            }
            sizes.push((time, live));
            self.bucket_end = time.0.saturating_add(self.bucket_nanos);
        }
    }

    /// Without a recorded end there is no list of unfreed blocks, so all live blocks count as leaked.
    fn end_process(&mut self, process: &ProcessHeap, is_recorded: bool) {
        for index in process.sites.clone() {
            let site = &mut self.summary.sites[index];
            let mark = &mut self.marks[mark_index(self.heap, index)];
            site.update_peak(mark);
            if !is_recorded {
                site.leaked = site.live;
            }
            mark.live = mark.live.saturating_sub(site.live);
            site.live = 0;
        }
        self.summary.is_incomplete |= !is_recorded;
    }
}
