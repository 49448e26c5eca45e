//! Writes Parquet for SQL engines: either one file, or a folder that is partitioned by date and host.

mod table;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use syscap_base::files;
use syscap_profile::{CaptureInfo, Metric, NodeId, Selection, ThreadId};
pub use table::Table;

use crate::shared::time::capture_start;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The values of one capture, summed by second, thread, stack and metric.
pub struct CaptureRows<'a> {
    /// A selection of any of the capture's metrics, for looking up stacks and threads.
    selection: &'a Selection<'a>,
    host: &'a str,
    labels: BTreeMap<&'a str, &'a str>,
    /// The rows, in time order.
    rows: Vec<Row>,
}

struct Row {
    /// The time, in seconds since the Unix epoch.
    second: i64,
    thread: ThreadId,
    stack: NodeId,
    metric: Metric,
    value: i64,
}

/// Returns a file name that is unique to the capture, so that exporting it again replaces its files.
///
/// For a capture that does not record its origin, the name depends on the path `input`.
pub fn partition_file_name(info: &CaptureInfo, input: &Path) -> String {
    let origin = match info.recordings().next().filter(|info| !info.boot_id.is_empty()) {
        Some(info) => format!("{} {} {}", info.boot_id, info.pid_namespace, info.target),
        None => fs::canonicalize(input).unwrap_or(input.into()).display().to_string(),
    };
    format!("{:x}-{:08x}.parquet", capture_start(info).0, crc32fast::hash(origin.as_bytes()))
}

impl<'a> CaptureRows<'a> {
    /// Includes all of the capture's metrics, unless `only_selected_metric` is set.
    pub fn new(selection: &'a Selection<'a>, only_selected_metric: bool) -> Result<Self> {
        let info = &selection.profile.info;
        let first = info.recordings().next();
        if let Some(first) = first {
            let has_one_origin = info.recordings().all(|other| {
                other.host == first.host
                    && other.boot_id == first.boot_id
                    && other.labels == first.labels
            });
            ensure!(
                has_one_origin,
                "the capture was merged from several hosts, boots or sets of labels; export the \
                 original captures instead"
            );
        }
        let labels: BTreeMap<_, _> = first
            .iter()
            .flat_map(|info| &info.labels)
            .map(|(key, value)| (&**key, &**value))
            .collect();
        let host = labels.get("host").copied().or(first.map(|info| &*info.host));
        let host = host.filter(|host| !host.is_empty()).unwrap_or("unknown");
        // The header's start time is only a fallback, because it is in whole seconds.
        let clock_offset = first.and_then(|info| info.clock_offset_ns).unwrap_or_else(|| {
            let wall_start =
                info.start_unix_seconds().unwrap_or(0).saturating_mul(NANOS_PER_SECOND);
            wall_start.saturating_sub(capture_start(info).0)
        });

        let mut rows = Vec::new();
        for candidate in selection.by_metric() {
            if !only_selected_metric || candidate.metric == selection.metric {
                append_rows(&mut rows, &candidate, clock_offset);
            }
        }
        rows.sort_by_key(|row| row.second);
        Ok(Self { selection, host, labels, rows })
    }

    /// Writes a file called `name` in the partition of each UTC day that has rows.
    pub fn write_partitions(&self, folder: &Path, name: &str) -> Result<()> {
        let host = percent_encode(self.host);
        let mut remaining = &self.rows[..];
        while let Some(first) = remaining.first() {
            let date =
                Timestamp::from_second(first.second)?.to_zoned_datetime(TimeZone::UTC).date();
            let day_end =
                date.tomorrow()?.to_zoned_datetime(TimeZone::UTC)?.timestamp().as_second();
            let (day, later) =
                remaining.split_at(remaining.partition_point(|row| row.second < day_end));
            let partition = folder.join(format!("date={date}/host={host}"));
            self.write_partition(&partition, name, day)
                .with_context(|| format!("cannot write to {}", partition.display()))?;
            remaining = later;
        }
        Ok(())
    }

    fn write_partition(&self, partition: &Path, name: &str, rows: &[Row]) -> Result<()> {
        fs::create_dir_all(partition)?;
        files::replace(&partition.join(name), |out| {
            let mut table = Table::new(out)?;
            table.add_rows(self, rows)?;
            table.finish()
        })
    }
}

/// Appends the rows of one metric. Adding `clock_offset` to a timestamp gives Unix time.
fn append_rows(rows: &mut Vec<Row>, selection: &Selection<'_>, clock_offset: i64) {
    let mut sums = BTreeMap::<_, f64>::new();
    let stacks = selection.stacks_by_function();
    selection.for_each_timed(|timed| {
        let second = timed.span.start.0.saturating_add(clock_offset).div_euclid(NANOS_PER_SECOND);
        *sums.entry((second, timed.thread, stacks[timed.stack.slot()])).or_default() += timed.value;
    });
    // Each rounding error is carried over to the stack's next row, so that totals match a report's.
    let mut remainders = HashMap::<_, f64>::default();
    for ((second, thread, stack), sum) in sums {
        let remainder = remainders.entry((thread, stack)).or_default();
        let value = (sum + *remainder).round();
        *remainder += sum - value;
        if value > 0.0 {
            rows.push(Row { second, thread, stack, metric: selection.metric, value: value as i64 });
        }
    }
}

/// Escapes `text` for use in the name of a Hive partition.
fn percent_encode(text: &str) -> String {
    let mut encoded = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
            encoded.push(byte.into());
        } else {
            encoded += &format!("%{byte:02X}");
        }
    }
    encoded
}
