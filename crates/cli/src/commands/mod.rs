//! Parses the command line, runs the subcommand, and chooses the exit status.

mod annotate;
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
mod target;
mod time_range;
mod top;
mod values;
mod view;

use std::ffi::{OsStr, OsString};

use clap::error::ContextKind;
use clap::{CommandFactory, Parser, Subcommand};

const DEFAULT_CAPTURE: &str = "capture.syscap";
/// The exit status of every command but `record` and `top` after an error.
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
    Annotate(annotate::AnnotateArgs),
    View(view::ViewArgs),
    Export(export::ExportArgs),
    Diff(diff::DiffArgs),
    Top(top::TopArgs),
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
/// `-p` takes a list, which a command may follow: `record -p 12 sleep 5`. So if the list starts with a
/// number, this inserts a `--` before its first word that is not one.
fn parse(mut words: Vec<OsString>) -> Result<Cli, clap::Error> {
    let is_numeric =
        |word: &OsStr| word.as_encoded_bytes().iter().all(|&it| it.is_ascii_digit() || it == b',');
    let has_command = words.get(1).is_some_and(|word| word == "record" || word == "top");
    let lenient = has_command
        .then(|| Cli::command().ignore_errors(true).try_get_matches_from(&words).ok())
        .flatten();
    let lists =
        lenient.iter().filter_map(|matches| matches.subcommand()?.1.get_raw_occurrences("pid"));
    for list in lists.flatten().map(Iterator::collect::<Vec<_>>) {
        if let Some(end @ 1..) = list.iter().position(|word| !is_numeric(word))
            && let Some(last) = words.windows(2).position(|pair| {
                pair[0].as_encoded_bytes().ends_with(list[end - 1].as_encoded_bytes())
                    && pair[1] == list[end]
            })
        {
            words.insert(last + 1, "--".into());
            break;
        }
    }
    Cli::try_parse_from(&words)
}

/// Says what to do in place of an option that perf has and syscap lacks.
fn advice_for_perf_option(usage: &clap::Error) -> Option<String> {
    let option = usage.get(ContextKind::InvalidArg)?.to_string();
    let advice = match &*option {
        "-g" | "--call-graph" => {
            "it always records whole stacks, and `report --view tree` shows them"
        }
        "-i" | "--input" => "give the file without an option",
        _ => return None,
    };
    Some(format!("syscap has no option {option}; {advice}"))
}

/// Runs the command line, and returns the exit status.
pub fn run() -> u8 {
    let command = match parse(std::env::args_os().collect()) {
        Ok(cli) => cli.command,
        Err(usage) => {
            match advice_for_perf_option(&usage) {
                Some(advice) => log::error!("{advice}"),
                None => drop(usage.print()),
            }
            // From `record`, status 2 could be mistaken for the status of the recorded command.
            let is_record =
                std::env::args_os().nth(1).is_some_and(|word| word == "record" || word == "top");
            return match (usage.use_stderr(), is_record) {
                (false, _) => 0,
                (true, true) => record::FAILED,
                (true, false) => FAILED,
            };
        }
    };
    if !matches!(command, Command::Record(_) | Command::Top(_)) {
        syscap_base::out_of_memory::exit_when_exhausted(FAILED);
        syscap_base::files::survive_file_size_limit();
    }
    let result = match command {
        Command::Record(args) => return record::run(args),
        Command::Top(args) => return top::run(args),
        Command::Report(report) => report.run(),
        Command::Annotate(annotate) => annotate.run(),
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
