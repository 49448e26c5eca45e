//! Rows for SQL engines: one file, or a folder that is partitioned by date and host.

mod table;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
pub use table::Table;

use crate::files;
use crate::profile::{Facts, Metric, NodeId, Selection, ThreadId};

const DAY: i64 = 86_400;

/// The values of one capture, summed by the second.
pub struct Rows<'a> {
    /// Any of its metrics, for the names.
    selection: &'a Selection<'a>,
    host: &'a str,
    labels: BTreeMap<&'a str, &'a str>,
    /// In time order.
    all: Vec<Row>,
}

struct Row {
    /// Since 1970.
    second: i64,
    thread: ThreadId,
    stack: NodeId,
    metric: Metric,
    value: i64,
}

/// A name that tells this capture from all others, so that exporting it again replaces its files.
/// The path `input` tells apart captures that say nothing of their origin.
pub fn partition_file_name(facts: &Facts, input: &Path) -> String {
    let origin = match facts.recordings().next().filter(|it| !it.boot_id.is_empty()) {
        Some(it) => format!("{} {} {}", it.boot_id, it.pid_namespace, it.target),
        None => fs::canonicalize(input).unwrap_or(input.into()).display().to_string(),
    };
    format!(
        "{:x}-{:08x}.parquet",
        facts.time_range.unwrap_or_default().0.0,
        crc32fast::hash(origin.as_bytes())
    )
}

impl<'a> Rows<'a> {
    /// Of all the capture's metrics, unless `is_one_metric`.
    pub fn of(selection: &'a Selection<'a>, is_one_metric: bool) -> Result<Self> {
        let facts = &selection.profile.facts;
        let first = facts.recordings().next();
        ensure!(
            facts.recordings().all(|it| first.is_some_and(|first| (
                &it.host,
                &it.boot_id,
                &it.labels
            ) == (
                &first.host,
                &first.boot_id,
                &first.labels
            ))),
            "it was merged from several hosts or sets of labels; export those captures instead"
        );
        let labels: BTreeMap<_, _> =
            first.iter().flat_map(|it| &it.labels).map(|(key, value)| (&**key, &**value)).collect();
        let host =
            labels.get("host").copied().or(first.map(|it| &*it.host)).filter(|it| !it.is_empty());
        let start = facts.time_range.unwrap_or_default().0;
        let by_header = || {
            facts.wall_seconds().unwrap_or(0).saturating_mul(1_000_000_000).saturating_sub(start.0)
        };
        let offset = first.and_then(|it| it.clock_offset_ns).unwrap_or_else(by_header);

        let mut all = Vec::new();
        for each in selection
            .by_metric()
            .iter()
            .filter(|it| !is_one_metric || it.metric == selection.metric)
        {
            let mut sums = BTreeMap::<_, f64>::new();
            each.for_each_timed(|it| {
                let second = it.span.start.0.saturating_add(offset).div_euclid(1_000_000_000);
                *sums.entry((second, it.thread, it.stack)).or_default() += it.value;
            });
            // What rounding leaves goes to the stack's next row, so that totals are a report's.
            let mut rests = HashMap::<_, f64>::default();
            for ((second, thread, stack), sum) in sums {
                let rest = rests.entry((thread, stack)).or_default();
                let value = (sum + *rest).round();
                *rest += sum - value;
                all.extend((value > 0.0).then_some(Row {
                    second,
                    thread,
                    stack,
                    metric: each.metric,
                    value: value as i64,
                }));
            }
        }
        all.sort_by_key(|row| row.second);
        Ok(Self { selection, host: host.unwrap_or("unknown"), labels, all })
    }

    /// Writes a file called `name` in the partition of each of the capture's days.
    pub fn write_partitions(&self, folder: &Path, name: &str) -> Result<()> {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let host: String = self.host.bytes().map(escape).collect();
        for rows in self.all.chunk_by(|a, b| a.second.div_euclid(DAY) == b.second.div_euclid(DAY)) {
            let date = jiff::Timestamp::from_second(rows[0].second)?.strftime("%F");
            let folder = folder.join(format!("date={date}/host={host}"));
            let write = || {
                fs::create_dir_all(&folder)?;
                files::replace(&folder.join(name), |out| {
                    let mut table = Table::new(out)?;
                    table.add_some(self, rows)?;
                    table.finish()
                })
            };
            write().with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        Ok(())
    }
}
