//! `cargo syscap`, which builds a Rust program for profiling and records it.
//!
//! It makes `syscap record` cargo's runner. Cargo then chooses the target, and starts it with the usual
//! environment and working folder, and the build itself is not recorded.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use serde_json::json;

const HELP: &str = "\
Build a Rust program with optimizations and debug information, and record it

Usage: cargo syscap [--bin|--example|--test|--bench NAME] [RECORD OPTIONS] [-- ARGS]

These options go to cargo:
      --bin NAME, --example NAME, --test NAME, --bench NAME
  -p, --package NAME, --manifest-path PATH, --features LIST
      --all-features, --no-default-features, --frozen, --locked, --offline

All others go to `syscap record`; see `syscap record --help`. ARGS go to the program.
The build has its own folder under target, so it leaves release builds as they are.";

const CARGO_OPTIONS: [&str; 8] =
    ["--bin", "--example", "--test", "--bench", "-p", "--package", "--manifest-path", "--features"];
const CARGO_FLAGS: [&str; 5] =
    ["--all-features", "--no-default-features", "--frozen", "--locked", "--offline"];
/// The exit status of `syscap record` when it fails itself.
const FAILED: u8 = 125;

fn main() -> ExitCode {
    // Cargo passes the name of the subcommand first.
    let mut words = std::env::args_os().skip(1).peekable();
    words.next_if(|word| word == "syscap");
    match run(words) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cargo syscap: {error:#}");
            FAILED.into()
        }
    }
}

/// Replaces this process with cargo, unless it prints the help.
fn run(mut words: impl Iterator<Item = OsString>) -> Result<()> {
    let mut subcommand = "run";
    let mut for_cargo = Vec::new();
    let mut for_record = Vec::new();
    while let Some(word) = words.next().filter(|word| word != "--") {
        let text = word.to_str().context("cargo can pass only UTF-8 options to syscap")?;
        let name = text.split('=').next().unwrap_or(text);
        match name {
            "-h" | "--help" => {
                println!("{HELP}");
                return Ok(());
            }
            "--release" => continue,
            "--test" => subcommand = "test",
            "--bench" => subcommand = "bench",
            _ => {}
        }
        if CARGO_OPTIONS.contains(&text) {
            let value = words.next().with_context(|| format!("{text} needs a value"))?;
            for_cargo.extend([word, value]);
        } else if CARGO_OPTIONS.contains(&name) || CARGO_FLAGS.contains(&name) {
            for_cargo.push(word);
        } else {
            ensure!(
                text.starts_with('-') || !for_record.is_empty(),
                "{text} is not an option; choose a program with --bin, and put its arguments after --"
            );
            for_record.push(text.to_owned());
        }
    }

    let cargo = std::env::var_os("CARGO").unwrap_or("cargo".into());
    let (profile, base) =
        if subcommand == "bench" { ("syscap-bench", "bench") } else { ("syscap", "release") };
    let runner = json!(runner(for_record, subcommand != "run")?);
    let settings = [
        format!("profile.{profile}.inherits='{base}'"),
        // This level has line tables, inlined functions and their whole names, but no types or variables.
        format!("profile.{profile}.debug='limited'"),
        format!("profile.{profile}.strip='none'"),
        format!("profile.{profile}.split-debuginfo='off'"),
        // A runner that the user has set for the host would take precedence over one for all targets.
        format!("target.{}.runner={runner}", host(&cargo)?),
        format!("target.'cfg(all())'.runner={runner}"),
    ];
    let mut command = Command::new(&cargo);
    command.args([subcommand, "--profile", profile]).args(for_cargo);
    for setting in settings {
        command.arg("--config").arg(setting);
    }
    Err(command.arg("--").args(words).exec()).context("cannot run cargo")
}

/// The command that cargo puts before the program. Cargo runs tests and benchmarks in their package's
/// folder, so for those the output's path is made absolute.
fn runner(mut options: Vec<String>, changes_folder: bool) -> Result<Vec<String>> {
    let to_text = |path: std::path::PathBuf| {
        path.into_os_string()
            .into_string()
            .ok()
            .context("cargo can pass only UTF-8 paths to syscap")
    };
    if changes_folder {
        let prefixes = ["--output=", "--output", "-o"];
        let given = options.iter().enumerate().find_map(|(index, word)| {
            Some((index, prefixes.iter().find_map(|prefix| word.strip_prefix(prefix))?.to_owned()))
        });
        let output = match given {
            None => "capture.syscap".into(),
            Some((index, attached)) => {
                options.remove(index);
                if attached.is_empty() && index < options.len() {
                    options.remove(index)
                } else {
                    attached
                }
            }
        };
        options.push(format!(
            "--output={}",
            to_text(std::path::absolute(output).context("-o needs a file")?)?
        ));
    }
    let syscap = to_text(std::env::current_exe()?.with_file_name("syscap"))?;
    Ok([syscap, "record".into()].into_iter().chain(options).chain(["--".into()]).collect())
}

fn host(cargo: &OsString) -> Result<String> {
    let version = Command::new(cargo).arg("-vV").output().context("cannot run cargo")?.stdout;
    let version = String::from_utf8_lossy(&version);
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    Ok(host.context("`cargo -vV` does not name the host")?.into())
}
