//! The summary that `syscap record` prints when recording ends.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use syscap_base::text;
use syscap_capture::Output;
use syscap_profile::{Filter, Metric, Profile, Selection};
use syscap_record::Options;
use syscap_views::text::TerminalSize;

use crate::commands::DEFAULT_CAPTURE;

/// Prints the first rows of a report on the capture, and the command that prints the full report.
/// Without an `output` to read back, it prints only the command.
pub fn print(output: Option<Output>, options: &Options) -> Result<()> {
    let Some(output) = output else {
        let path = options.output.to_string_lossy();
        log::info!("next, run: syscap report {}", text::shell_quote(&path));
        return Ok(());
    };
    let path = output.path.clone();
    let size = output.size();
    let Some(capture) = output.read_back() else { return Ok(()) };
    let profile = Profile::load_aggregated(&capture, &Default::default())?;
    let filter = Filter::default();
    let metric =
        options.heap_interval.map(|_| Metric::Peak).or(options.waits.then_some(Metric::Wait));
    let selection = Selection::new(&profile, metric, &filter)?;

    let mut summary = b"\n".to_vec();
    syscap_views::text::print_summary(
        &mut summary,
        &selection,
        TerminalSize::of(std::io::stderr()).width,
    )?;
    // A closed standard error must not replace the command's exit status with a failure.
    let _ = anstream::stderr().write_all(&summary);

    let name = path.to_string_lossy();
    let mut report = String::from("syscap report");
    if path != Path::new(DEFAULT_CAPTURE) {
        report += &format!(" {}", text::shell_quote(&name));
    }
    let has_only_marks = selection.samples == 0 && !profile.events.marks.is_empty();
    if let Some(metric) = metric {
        report += &format!(" --metric {}", metric.name());
    } else if has_only_marks {
        report += " --view marks";
    }
    log::info!("wrote {name} ({}); next, run: {report}", text::bytes(size));
    // Exiting frees the profile faster than dropping it would.
    std::mem::forget(profile);
    Ok(())
}
