//! Parses the command line, runs the subcommand, and chooses the exit status.

mod diff;
mod doctor;
mod dump;
mod export;
mod info;
mod input;
mod merge;
mod output;
mod record;
mod report;
mod selection;
mod shell;
mod stacks;
mod symbolize;
mod values;
mod view;

use std::ffi::OsString;

use clap::error::ContextKind::{InvalidArg, InvalidValue};
use clap::{Parser, Subcommand};

const DEFAULT_CAPTURE: &str = "capture.syscap";
/// The exit status of every command but `record` after an error.
const FAILED: u8 = 2;

/// A Linux profiler that shows where a program uses CPU, waits, and allocates memory
#[derive(Parser)]
#[command(name = "syscap", version, max_term_width = 100)]
#[command(after_help = "Start with:\n  syscap record -- ./app\n  syscap report\n  syscap view")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::RecordArgs),
    Report(report::ReportArgs),
    View(view::ViewArgs),
    Export(export::ExportArgs),
    Diff(diff::DiffArgs),
    Stacks(stacks::StacksArgs),
    Info(info::InfoArgs),
    Dump(dump::DumpArgs),
    Merge(merge::MergeArgs),
    Symbolize(symbolize::SymbolizeArgs),
    /// Check which profiling features work on this machine, and show how to enable the others
    Doctor,
    Completions(shell::CompletionsArgs),
    Man(shell::ManArgs),
}

/// Parses the command line.
///
/// `record -p` takes a list, so `-p 12 sleep 5` fails with `sleep` as an invalid process id. In
/// that case, this inserts the `--` that ends the list, and parses again.
fn parse(mut words: Vec<OsString>) -> Result<Cli, clap::Error> {
    let error = match Cli::try_parse_from(&words) {
        Ok(cli) => return Ok(cli),
        Err(error) => error,
    };
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    if !(context(InvalidArg).starts_with("--pid") && words[1] == "record") {
        return Err(error);
    }
    let ends_in_digit =
        |word: &OsString| word.as_encoded_bytes().last().is_some_and(u8::is_ascii_digit);
    let invalid_value = context(InvalidValue);
    let last_pid =
        words.windows(2).position(|pair| ends_in_digit(&pair[0]) && pair[1] == *invalid_value);
    let Some(last_pid) = last_pid else { return Err(error) };
    words.insert(last_pid + 1, "--".into());
    Cli::try_parse_from(&words)
}

/// Runs the command line, and returns the exit status.
pub fn run() -> u8 {
    let command = match parse(std::env::args_os().collect()) {
        Ok(cli) => cli.command,
        Err(usage) => {
            let _ = usage.print();
            // From `record`, status 2 could be mistaken for the status of the recorded command.
            let is_record = std::env::args_os().nth(1).is_some_and(|word| word == "record");
            return match (usage.use_stderr(), is_record) {
                (false, _) => 0,
                (true, true) => record::FAILED,
                (true, false) => FAILED,
            };
        }
    };
    if !matches!(command, Command::Record(_)) {
        syscap_base::out_of_memory::exit_when_exhausted(FAILED);
        syscap_base::files::survive_file_size_limit();
    }
    let result = match command {
        Command::Record(args) => return record::run(args),
        Command::Report(report) => report.run(),
        Command::View(view) => view.run(),
        Command::Diff(diff) => match diff.run() {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::Export(export) => export.run(),
        Command::Stacks(stacks) => stacks.run(),
        Command::Info(info) => info.run(),
        Command::Dump(dump) => dump.run(),
        Command::Merge(merge) => merge.run(),
        Command::Symbolize(symbolize) => symbolize.run(),
        Command::Doctor => doctor::run(),
        Command::Completions(completions) => completions.run(),
        Command::Man(man) => man.run(),
    };
    match result {
        Err(error) if !output::is_closed_pipe(&error) => {
            log::error!("{error:#}");
            FAILED
        }
        _ => 0,
    }
}
