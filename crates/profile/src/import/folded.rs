//! Imports folded stacks, which are lines of `outermost;...;leaf VALUE`.

use anyhow::{Result, bail, ensure};
use syscap_base::text::{count, decode, truncate};
use syscap_capture::metadata::Program;
use syscap_capture::totals::{NamedFrame, TotalsBuilder};
use syscap_capture::{Event, Input, NodeId, Sink};

use super::common::{self, DEFAULT_STAMP};
use super::limits::{self, MAX_DEPTH};
use crate::model::Metric;

/// Any text may be folded stacks, so this only checks that the first bytes of a file are text.
pub fn detect(start: &[u8]) -> bool {
    let text = decode(start);
    let is_binary = |character: char| character < ' ' && !"\t\r\n\x1B".contains(character);
    !text.trim().is_empty() && !text.contains(is_binary)
}

/// `column` chooses between the two counts of a differential file.
pub fn import(input: &Input, column: Option<usize>, sink: &mut impl Sink) -> Result<()> {
    let (bytes, mut warnings) = common::read_all(input)?;
    let decoded = decode(&bytes);
    let mut text = &*decoded;
    if !warnings.is_empty() {
        // The input ended early, so its last line may have only the first digits of its value.
        text = text.trim_end_matches(|character| character != '\n');
    }
    let totals = parse(text, column, &mut warnings)?;

    common::emit_totals_start(sink, "folded", input, Vec::new())?;
    // Nothing says whether the first frame is a process, so it stays a frame of a nameless program.
    common::emit_program(sink, DEFAULT_STAMP, Program::default(), &input.name)?;
    sink.emit(DEFAULT_STAMP, Event::Totals(&totals.finish(vec![Metric::Samples.to_string()])))?;
    common::emit_end(sink, DEFAULT_STAMP, warnings)
}

fn parse(text: &str, column: Option<usize>, warnings: &mut Vec<String>) -> Result<TotalsBuilder> {
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    precheck(text, line_end)?;

    let scale = scale_for_fractions(text, line_end);
    let mut totals = TotalsBuilder::default();
    let empty = totals.intern_string("");
    let mut rows = 0_u64;
    let mut rows_with_two_values = 0;
    let mut has_fractions = false;
    for (raw_line, number) in text.split_inclusive(line_end).zip(1..) {
        let line = trim(raw_line);
        if line.is_empty() || is_comment(line) {
            continue;
        }
        let (stack_text, value) = match split_value(line) {
            Some(halves) => halves,
            None if line.starts_with('#') => continue,
            None if rows == 0 => bail!(
                "it is in no format that syscap knows, and as folded stacks, line {number} does not end in a count"
            ),
            None if !raw_line.ends_with(line_end) => {
                warnings.push(format!("line {number} is cut short, and was skipped"));
                continue;
            }
            None if raw_line.starts_with('\t') => bail!(
                "line {number} is an indented frame; the text of `perf script` must have the fields tid and time"
            ),
            None => bail!(
                "line {number} does not end in a count, as folded stacks do: {}",
                truncate(line, 60)
            ),
        };
        let (stack_text, value) = match (column, split_value(stack_text)) {
            (None, _) => (stack_text, value),
            (Some(column), Some((stack_text, first))) => (stack_text, [first, value][column]),
            (Some(_), None) => {
                bail!("line {number} has one count, so give a second file to compare it with")
            }
        };
        let mut stack = NodeId::ROOT;
        for (depth, name) in frame_names(stack_text).enumerate() {
            ensure!(depth < MAX_DEPTH, "line {number} has more than {MAX_DEPTH} frames");
            let function = totals.intern_string(name);
            let frame =
                NamedFrame { function, library: empty, file: empty, line: 0, is_inlined: false };
            stack = totals.intern_stack(stack, frame);
        }
        limits::check_distinct_frames(totals.stack_count())?;
        totals.add(
            DEFAULT_STAMP.pid,
            DEFAULT_STAMP.pid.into(),
            stack,
            &[(value * scale).round() as u64],
        );
        rows += 1;
        rows_with_two_values += u64::from(split_value(stack_text).is_some());
        has_fractions |= value.fract() != 0.0;
    }
    ensure!(rows > 0, "it has no stacks");
    ensure!(
        column.is_some() || rows_with_two_values < rows.max(2),
        "each line has two counts, as a difference of profiles does; give it alone to `syscap diff`"
    );
    if scale > 1.0 {
        warnings.push(format!(
            "the values have fractions, so they were multiplied by {}",
            count(scale as u64)
        ));
    } else if has_fractions {
        warnings.push("values were rounded to whole numbers".into());
    }
    Ok(totals)
}

/// Metrics are whole numbers. This returns the power of 1,000 that keeps rounding from changing the shares.
fn scale_for_fractions(text: &str, line_end: char) -> f64 {
    const MAX_ERROR: f64 = 0.001;
    let values = || text.split(line_end).map(trim).filter_map(split_value).map(|(_, value)| value);
    let is_precise = |scale: &f64| {
        let [error, total] =
            values().map(|value| value * scale).fold([0.0; 2], |[error, total], value| {
                [error + (value - value.round()).abs(), total + value]
            });
        error <= MAX_ERROR * total
    };
    [1.0, 1e3, 1e6].into_iter().find(is_precise).unwrap_or(1e9)
}

/// Refuses a text with far too many frames before any memory is spent on them.
fn precheck(text: &str, line_end: char) -> Result<()> {
    let separators = text.bytes().filter(|&byte| byte == b';' || byte == line_end as u8).count();
    let lines = text.split(line_end).map(trim).filter(|line| !is_comment(line));
    let stacks = lines.filter_map(split_value).map(|(stack, _)| frame_names(stack));
    limits::precheck(separators + 1, stacks)
}

/// Splits a line into its stack and its value.
fn split_value(line: &str) -> Option<(&str, f64)> {
    let (stack, digits) = line.rsplit_once([' ', '\t'])?;
    if !digits.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let value = digits.parse().ok().filter(|&value| value < 1e18)?;
    Some((stack.trim_end(), value))
}

/// Removes white space, and a byte order mark.
fn trim(line: &str) -> &str {
    line.trim().trim_start_matches('\u{FEFF}').trim_start()
}

/// Without the space, the `#` may be the start of a frame's name.
fn is_comment(line: &str) -> bool {
    line.starts_with("# ")
}

fn frame_names(stack: &str) -> impl Iterator<Item = &str> {
    stack.split(';').filter(|name| !name.is_empty())
}
