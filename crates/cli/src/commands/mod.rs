//! The command line.

mod diff;
mod doctor;
mod dump;
mod export;
mod info;
mod input;
mod merge;
mod record;
mod report;
mod selection;
mod shell;
mod symbolize;
mod values;
mod view;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::error::ContextKind::{InvalidArg, InvalidValue};
use clap::{Parser, Subcommand};

use crate::text::{self, say};

const DEFAULT_CAPTURE: &str = "capture.syscap";
/// The exit status of every command but `record` after an error.
const FAILED: u8 = 2;

/// Shows where a program spends its CPU, its waiting and its memory, with whole, named stacks
#[derive(Parser)]
#[command(name = "syscap", version, max_term_width = 100)]
#[command(after_help = "Start with:\n  syscap record -- ./app\n  syscap report\n  syscap view")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Record),
    Report(report::Report),
    View(view::View),
    Export(export::Export),
    Diff(diff::DiffArgs),
    Info(info::Info),
    Dump(dump::Dump),
    Merge(merge::Merge),
    Symbolize(symbolize::Symbolize),
    /// Show what this machine allows, and what would allow more
    Doctor,
    Completions(shell::Completions),
    Man(shell::Man),
}

fn parse(mut words: Vec<OsString>) -> Result<Cli, clap::Error> {
    Cli::try_parse_from(&words).or_else(|error| {
        // `-p` takes a list, so in `-p 12 sleep 5` it takes the command too unless `--` ends it.
        let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
        let is_pids =
            |word: &OsString| word.as_encoded_bytes().last().is_some_and(u8::is_ascii_digit);
        let command = words
            .windows(2)
            .position(|pair| is_pids(&pair[0]) && pair[1] == *context(InvalidValue));
        match command.filter(|_| context(InvalidArg).starts_with("--pid") && words[1] == "record") {
            Some(before) => words.insert(before + 1, "--".into()),
            None => return Err(error),
        }
        Cli::try_parse_from(&words)
    })
}

/// Returns the exit status.
pub fn run() -> u8 {
    let command = match parse(std::env::args_os().collect()) {
        Ok(cli) => cli.command,
        Err(usage) => {
            let _ = usage.print();
            // Status 2 from `record` would pass for the command's own.
            let is_record = std::env::args_os().nth(1).is_some_and(|word| word == "record");
            return match (usage.use_stderr(), is_record) {
                (false, _) => 0,
                (true, true) => record::FAILED,
                (true, false) => FAILED,
            };
        }
    };
    if !matches!(command, Command::Record(_)) {
        crate::memory::exit_when_exhausted(FAILED);
        crate::files::survive_file_size_limit();
    }
    let result = match command {
        Command::Record(record) => return record.run(),
        Command::Report(report) => report.run(),
        Command::View(view) => view.run(),
        Command::Diff(diff) => match diff.run() {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::Export(export) => export.run(),
        Command::Info(info) => info.run(),
        Command::Dump(dump) => dump.run(),
        Command::Merge(merge) => merge.run(),
        Command::Symbolize(symbolize) => symbolize.run(),
        Command::Doctor => doctor::run(),
        Command::Completions(completions) => completions.run(),
        Command::Man(man) => man.run(),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            say!("{error:#}");
            FAILED
        }
        _ => 0,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Runs `print` on buffered standard output, which drops styles unless it is a terminal.
fn to_stdout(print: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, anstream::stdout().lock());
    print(&mut out)?;
    Ok(out.flush()?)
}

/// Writes `value` and a line break. JSON allows characters in strings that a terminal would obey,
/// so those are escaped too.
fn write_json(out: &mut dyn Write, value: &serde_json::Value, is_pretty: bool) -> io::Result<()> {
    let json = if is_pretty { format!("{value:#}\n") } else { format!("{value}\n") };
    let needs_escape = |character: char| character != '\n' && text::is_harmful(character);
    for piece in json.split_inclusive(needs_escape) {
        match piece.char_indices().next_back().filter(|&(_, last)| needs_escape(last)) {
            Some((at, last)) => write!(out, "{}\\u{:04x}", &piece[..at], u32::from(last))?,
            None => out.write_all(piece.as_bytes())?,
        }
    }
    Ok(())
}
