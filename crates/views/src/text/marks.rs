//! The marks view: the count and the durations of each kind of mark.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{count, nanos};
use syscap_profile::{GroupBy, MarkGroup, Selection};

use super::columns;
use super::style::dim;
use super::table::{Limits, Table, print_empty, print_omitted};

const BUCKETS: usize = 16;
const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub struct Marks<'a> {
    groups: Vec<MarkGroup<'a>>,
    /// The edges of the histogram's buckets, in nanoseconds. All groups share them.
    edges: [u64; BUCKETS + 1],
    omitted: usize,
    capture_has_any: bool,
}

impl<'a> Marks<'a> {
    pub fn new(selection: &'a Selection<'a>, by: Option<&GroupBy>, limits: Limits) -> Self {
        let events = &selection.profile.events;
        let mut groups = MarkGroup::collect(events, selection.listed_marks(), by);
        let omitted = groups.len().saturating_sub(limits.max_rows);
        groups.truncate(limits.max_rows);
        let durations =
            || groups.iter().flat_map(|group| [group.percentile(0), group.percentile(100)]);
        let longest = durations().max().unwrap_or(0);
        let shortest = durations().filter(|&duration| duration > 0).min().unwrap_or(1);
        let ratio = longest.max(shortest) as f64 / shortest as f64;
        let mut edges = std::array::from_fn(|index| {
            (shortest as f64 * ratio.powf(index as f64 / BUCKETS as f64)) as u64
        });
        edges[BUCKETS] = longest.max(shortest);
        Self { groups, edges, omitted, capture_has_any: !events.marks.is_empty() }
    }

    /// The first bucket also has the marks without a duration, and the last includes its upper edge.
    fn histogram(&self, group: &MarkGroup<'_>) -> [usize; BUCKETS] {
        let below = |index: usize| match index {
            0 => 0,
            BUCKETS => group.durations.len(),
            _ => group.durations.partition_point(|&duration| duration < self.edges[index]),
        };
        std::array::from_fn(|index| below(index + 1) - below(index))
    }

    fn bars(&self, group: &MarkGroup<'_>) -> String {
        let counts = self.histogram(group);
        let highest = counts.into_iter().max().unwrap_or(0).max(1);
        counts.iter().map(|count| BARS[(count * (BARS.len() - 1)).div_ceil(highest)]).collect()
    }
}

impl Table for Marks<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        if self.groups.is_empty() {
            return print_empty(out, "marks", self.capture_has_any);
        }
        let row = |group: &MarkGroup<'_>| {
            let [median, p99, max] = [50, 99, 100].map(|percent| nanos(group.percentile(percent)));
            [
                count(group.durations.len() as u64),
                nanos(group.total()),
                median,
                p99,
                max,
                self.bars(group),
                group.title(),
            ]
        };
        let rows: Vec<_> = self.groups.iter().map(row).collect();
        columns::print(
            out,
            width,
            ["Count", "Total", "Median", "p99", "Max", "Histogram", "Mark"],
            5,
            &rows,
        )?;
        let [from, to] = [0, BUCKETS].map(|index| nanos(self.edges[index]));
        writeln!(out, "{}", dim(&format!("Histograms: {from} to {to}, on a log scale")))?;
        print_omitted(out, self.omitted, "mark")
    }

    fn to_json(&self) -> Value {
        let micros = |nanos: u64| nanos as f64 / 1e3;
        let rows = self.groups.iter().map(|group| {
            let buckets = self.histogram(group).into_iter().zip(self.edges.windows(2)).filter(|&(count, _)| count > 0);
            let histogram = buckets.map(|(count, edges)| json!({ "from": micros(edges[0]), "to": micros(edges[1]), "count": count }));
            json!({
                "group": group.group,
                "name": group.name,
                "key": group.key,
                "count": group.durations.len(),
                "total": micros(group.total()),
                "median": micros(group.percentile(50)),
                "p99": micros(group.percentile(99)),
                "max": micros(group.percentile(100)),
                "histogram": histogram.collect::<Vec<_>>(),
            })
        });
        rows.collect()
    }
}
