//! Folded stacks: lines of `outermost;...;leaf VALUE`.

use anyhow::{Result, bail, ensure};
use syscap_format::Writer;

use super::STAMP;
use super::limits::{self, MAX_DEPTH};
use crate::capture::Input;
use crate::capture::extension::Program;
use crate::capture::totals::Builder;
use crate::text::{decode, fit};

/// Whether these first bytes are text.
pub fn is_start(bytes: &[u8]) -> bool {
    let text = decode(bytes);
    !text.trim().is_empty() && !text.contains(|it: char| it < ' ' && !"\t\r\n\x1B".contains(it))
}

/// The stack and the value.
fn split(line: &str) -> Option<(&str, f64)> {
    let (stack, value) = line.rsplit_once([' ', '\t'])?;
    let is_number = value.starts_with(|first: char| first.is_ascii_digit());
    Some((stack.trim_end(), value.parse().ok().filter(|value| is_number && *value < 1e18)?))
}

fn trim(line: &str) -> &str {
    line.trim().trim_start_matches('\u{FEFF}').trim_start()
}

fn frames(stack: &str) -> impl Iterator<Item = &str> {
    stack.split(';').filter(|name| !name.is_empty())
}

pub fn convert(input: &Input, writer: &mut Writer) -> Result<()> {
    let (bytes, mut warnings) = super::read_whole(input)?;
    // Valid UTF-8, which is the usual case, needs no second copy.
    let text = String::from_utf8(bytes).unwrap_or_else(|error| decode(error.as_bytes()));
    // What is known to be cut short may end in the first digits of a value.
    let text = if warnings.is_empty() { &text } else { text.trim_end_matches(|it| it != '\n') };
    let end = if text.contains('\n') { '\n' } else { '\r' };
    let separators = text.bytes().filter(|&byte| byte == b';' || byte == end as u8).count();
    let lines = text.split(end).map(trim).filter(|line| !line.starts_with("# "));
    limits::precheck(separators + 1, lines.filter_map(split).map(|(stack, _)| frames(stack)))?;

    let (mut totals, mut rows, mut pairs, mut has_fractions) = (Builder::default(), 0, 0, false);
    let none = totals.string("");
    for (whole, number) in text.split_inclusive(end).zip(1..) {
        let line = trim(whole);
        let (stack, value) = match split(line) {
            _ if line.is_empty() || line.starts_with("# ") => continue,
            Some(parts) => parts,
            None if line.starts_with('#') => continue,
            None if rows > 0 && !whole.ends_with(end) => {
                warnings.push(format!("line {number} is cut short, and was passed over"));
                continue;
            }
            None if rows == 0 => bail!(
                "it is neither a capture, perf.data, pprof nor folded stacks: line {number} does not end in a count"
            ),
            None => bail!(
                "line {number} does not end in a count, as folded stacks do: {}",
                fit(line, 60)
            ),
        };
        let mut frames = frames(stack);
        let stack_number = frames.by_ref().take(MAX_DEPTH).fold(0, |outer, name| {
            let name = totals.string(name);
            totals.stack(outer, (name, none, none, 0, false))
        });
        ensure!(frames.next().is_none(), "line {number} has more than {MAX_DEPTH} frames");
        limits::check_distinct_frames(totals.stack_count())?;
        totals.add(STAMP.pid.0, STAMP.pid.0, stack_number, &[value.round() as u64]);
        (rows, pairs) = (rows + 1, pairs + u64::from(split(stack).is_some()));
        has_fractions |= value.fract() != 0.0;
    }
    ensure!(rows > 0, "it has no stacks");
    ensure!(
        pairs < rows.max(2),
        "each line has two counts, as a difference of profiles does; give the two to `syscap diff`"
    );
    warnings.extend(has_fractions.then(|| "values were rounded to whole numbers".into()));
    super::begin("folded", input, Vec::new(), writer)?;
    // Nothing says whether the first frame is a process, so it stays a frame.
    Program::default().write(writer, STAMP)?;
    writer.process(STAMP, &input.name)?;
    totals.write(&["samples"], writer, STAMP)?;
    super::end(warnings, writer, STAMP)
}
