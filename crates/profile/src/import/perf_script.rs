//! Imports the text that `perf script` prints.
//!
//! A sample starts with a line such as `app 12/13 [001] 5.25: 1000 cpu-clock:`. Its frames follow on indented
//! lines, leaf first. Without call chains, its one frame is at the end of that line.

use anyhow::{Context, Result, ensure};
use syscap_base::text::{decode, file_name, pluralize, truncate};
use syscap_capture::totals::NamedFrame;
use syscap_capture::{Input, KERNEL, NodeId, Sink, UNKNOWN};
use syscap_format::{Pid, Tid};

use super::common::{self, DEFAULT_STAMP};
use super::limits::MAX_DEPTH;
use super::named_stacks::NamedStacks;
use crate::IndexMap;
use crate::model::Metric;

/// A sample's time comes within this many words, even after a thread name with spaces.
const MAX_WORDS_BEFORE_TIME: usize = 12;
const MAX_EVENTS: usize = 30;

struct Header<'a> {
    name: &'a str,
    pid: Option<i32>,
    tid: i32,
    period: Option<u64>,
    event: &'a str,
    rest: &'a str,
}

pub fn detect(start: &[u8]) -> bool {
    let text = decode(start);
    let first = lines(&text).find(|line| !line.trim().is_empty() && !line.starts_with('#'));
    text.starts_with("# ========") || first.and_then(Header::parse).is_some()
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).filter(|line| !line.is_empty())
}

pub fn import(input: &Input, requested_event: Option<&str>, sink: &mut impl Sink) -> Result<()> {
    let (bytes, warnings) = common::read_all(input)?;
    let text = decode(&bytes);
    let mut stacks = NamedStacks::default();
    stacks.warnings = warnings;
    let event = choose_event(&text, requested_event, &mut stacks.warnings)?;
    let is_clock = event.starts_with("cpu-clock") || event.starts_with("task-clock");
    let mut has_periods = true;
    let mut lines = lines(&text).filter(|line| !line.starts_with("# ") && *line != "#").peekable();
    let mut frames = Vec::new();
    while let Some(line) = lines.next() {
        let Some(header) = Header::parse(line) else {
            ensure!(
                lines.peek().is_none() || line.trim().is_empty(),
                "this line is not what `perf script` prints: {}",
                truncate(line, 60)
            );
            stacks.warnings.extend(
                (!line.trim().is_empty())
                    .then(|| "the last line is cut short, and was skipped".into()),
            );
            continue;
        };
        frames.clear();
        while let Some(line) = lines
            .next_if(|line| line.starts_with(char::is_whitespace) && Header::parse(line).is_none())
        {
            frames.extend(parse_frame(line));
            ensure!(frames.len() <= MAX_DEPTH, "a stack has more than {MAX_DEPTH} frames");
        }
        if frames.is_empty() {
            frames.extend(parse_frame(header.rest));
        }
        if header.event == event {
            let ids = (header.pid.map_or(DEFAULT_STAMP.pid, Pid), Tid(header.tid));
            // By default the text does not say which threads share a process, so each counts as one.
            let ids = if header.pid.is_some() { ids } else { (Pid(header.tid), ids.1) };
            stacks.name_thread(ids, header.name, header.name)?;
            has_periods &= header.period.is_some();
            let weight = header.period.unwrap_or(0) as f64 / if is_clock { 1e3 } else { 1.0 };
            let stack = intern(&frames, &mut stacks)?;
            stacks.add(ids, stack, [weight, 1.0])?;
        }
    }
    let weighted = has_periods.then_some(if is_clock { Metric::Cpu } else { Metric::Events });
    stacks.emit("perf script", input, &[weighted, Some(Metric::Samples)], sink)
}

/// Returns the requested event or else the first, and warns if there are others.
fn choose_event<'a>(
    text: &'a str,
    requested: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<&'a str> {
    let mut counts = IndexMap::<&str, u64>::default();
    for header in
        lines(text).filter(|line| !line.starts_with(['\t', '#'])).filter_map(Header::parse)
    {
        *counts.entry(header.event).or_default() += 1;
        ensure!(counts.len() <= 1000, "it has more than 1000 events");
    }
    ensure!(
        !counts.is_empty(),
        "it has no samples with a time, which `perf script` prints by default"
    );
    let describe = |counts: &IndexMap<&str, u64>| {
        let events = counts.iter().take(MAX_EVENTS).map(|(name, &count)| {
            format!("{} ({})", truncate(name, 60), pluralize(count, "sample"))
        });
        events.collect::<Vec<_>>().join(", ")
    };
    let is_wanted = |name: &&str| {
        requested.is_none_or(|wanted| {
            name.strip_prefix(wanted)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
        })
    };
    let event = counts.keys().copied().find(is_wanted);
    let event = event.with_context(|| {
        format!("it has no event {}; it has {}", requested.unwrap_or_default(), describe(&counts))
    })?;
    counts.shift_remove(event);
    if !counts.is_empty() {
        warnings.push(format!(
            "this is {}; --event picks another of the file's: {}",
            truncate(event, 60),
            describe(&counts)
        ));
    }
    Ok(event)
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once(char::is_whitespace).unwrap_or(("", text))
}

impl<'a> Header<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let is_number =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_time = |word: &str| {
            word.strip_suffix(':')
                .and_then(|time| time.split_once('.'))
                .is_some_and(|(seconds, fraction)| is_number(seconds) && is_number(fraction))
        };
        let words =
            std::iter::successors(Some(first_word(line)), |(_, rest)| Some(first_word(rest)));
        let (_, after) = words.take(MAX_WORDS_BEFORE_TIME).find(|(word, _)| is_time(word))?;
        let (before, _) = last_word(&line[..line.len() - after.len()]);
        let (before, ids) = match last_word(before) {
            (before, cpu) if cpu.starts_with('[') => last_word(before),
            other => other,
        };
        let (pid, tid) =
            ids.split_once('/').map_or((None, ids), |(pid, tid)| (pid.parse().ok(), tid));
        let (period, after) = match first_word(after) {
            (word, rest) if is_number(word) && first_word(rest).0.ends_with(':') => {
                (word.parse().ok(), rest)
            }
            _ => (None, after),
        };
        let (word, rest) = first_word(after);
        let (event, rest) = word.strip_suffix(':').map_or(("", after), |event| (event, rest));
        Some(Self { name: before.trim(), pid, tid: tid.parse().ok()?, period, event, rest })
    }
}

/// Splits `ADDRESS FUNCTION+0xOFFSET (FILE)` into the address, the function and the file.
fn parse_frame(line: &str) -> Option<(u64, &str, &str)> {
    let (address, rest) = first_word(line);
    let address = u64::from_str_radix(address, 16).ok()?;
    let rest = rest.trim();
    let with_file =
        rest.strip_suffix(')').map(|rest| rest.strip_suffix(" (deleted)").unwrap_or(rest));
    let (symbol, file) = with_file.and_then(|rest| rest.rsplit_once(" (")).unwrap_or((rest, ""));
    let function = symbol.rsplit_once("+0x").map_or(symbol, |(function, _)| function);
    Some((address, if function.is_empty() { UNKNOWN } else { function }, file))
}

fn intern(frames: &[(u64, &str, &str)], stacks: &mut NamedStacks) -> Result<NodeId> {
    let mut stack = NodeId::ROOT;
    let mut library = "";
    let mut caller_address = None;
    for &(address, function, file) in frames.iter().rev() {
        // perf also says `inlined` in place of the file if a function's name in DWARF differs from its symbol.
        let is_inlined = caller_address.replace(address) == Some(address) && file == "inlined";
        library = match file {
            "inlined" if is_inlined => library,
            "inlined" => "",
            "[kernel.kallsyms]" => KERNEL,
            path => file_name(path),
        };
        let frame = NamedFrame { is_inlined, ..stacks.frame(function, library, "", 0) };
        stack = stacks.call(stack, frame)?;
    }
    Ok(stack)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thread_names_and_function_names_may_have_spaces() {
        let header = Header::parse("  C2 Thread 1 12/13 [001] 5.25:  1000 cpu-clock:u:  4a f(int (*)(), char)+0x1 (/a b/c.so)").unwrap();
        assert_eq!(
            (header.name, header.pid, header.tid, header.period, header.event),
            ("C2 Thread 1", Some(12), 13, Some(1000), "cpu-clock:u")
        );
        assert_eq!(parse_frame(header.rest), Some((0x4a, "f(int (*)(), char)", "/a b/c.so")));
    }
}
