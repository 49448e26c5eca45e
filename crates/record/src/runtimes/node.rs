//! The options that make node write a perf map.
//!
//! Programs pass `process.execArgv` on to workers, which refuse V8's options. `NODE_OPTIONS` does
//! not show there, but it cannot turn off the log file that V8 then creates in the working folder.
//! So the options go on the command line, with a script that removes them from `process.execArgv`
//! before the program starts.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use syscap_symbols::runtime::NODE_FLAGS;

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::perf_map;
use crate::preload;

/// Options that keep V8 from creating `isolate-*.log`. The name `+` stands for an unnamed file.
const NO_LOG_FILE: [&str; 2] = ["--logfile=+", "--no-logfile-per-isolate"];

/// With one of these options, the user has already asked for a perf map or a jitdump.
const PERF_OPTIONS: [&str; 2] = ["--perf-basic-prof", "--perf-prof"];

/// Options that conflict with the added ones. A trailing `*` matches any ending.
const CONFLICTS: [&str; 24] = [
    // These write to V8's log, or undo an added option.
    "--prof*",
    "--log",
    "--logfile*",
    "--log-all",
    "--log-code*",
    "--log-deopt",
    "--log-ic",
    "--log-maps*",
    "--no-perf-*",
    "--no-interpreted-frames-native-stack",
    // V8 cannot generate the code that interpreted frames need.
    "--jitless",
    "--lite-mode",
    // These forbid loading the script, or would treat it as part of the program.
    "--permission",
    "--experimental-permission",
    "--experimental-policy",
    "--inspect-brk*",
    "--build-snapshot*",
    "--snapshot-blob",
    "--experimental-sea-config",
    // These read further options from a file, or pass the options on to other processes.
    "--experimental-config-file",
    "--experimental-default-config-file",
    "--test",
    "--watch",
    "--watch-path",
];

pub(super) fn options_to_add(invocation: &Invocation<'_>) -> Result<AddedOptions> {
    // The script's own arguments are searched too, since only node knows where they begin.
    for word in invocation.arguments_and_variables(&["NODE_OPTIONS"]) {
        let option = word.split('=').next().unwrap_or_default().replace('_', "-");
        if PERF_OPTIONS.iter().any(|prefix| option.starts_with(prefix)) {
            return Ok(AddedOptions::default());
        }
        if conflicts(&option) {
            bail!("they could conflict with {option}");
        }
    }
    let variable = invocation.environment.text("NODE_OPTIONS");
    if variable.split_whitespace().any(|word| word == "-r" || word.starts_with("--require")) {
        bail!("the module that NODE_OPTIONS requires would see them in process.execArgv");
    }
    perf_map::check_writable()?;
    let script = preload::install(&preload::NODE_SCRIPT)
        .context("the script that hides them from process.execArgv could not be installed")?;
    let mut require = OsString::from("--require=");
    require.push(script);
    let flags = NODE_FLAGS.into_iter().chain(NO_LOG_FILE).map(OsString::from);
    Ok(AddedOptions {
        options: flags.chain([require]).collect(),
        writes_perf_map: true,
        note: None,
    })
}

fn conflicts(option: &str) -> bool {
    // `--profile` matches `--prof*`, but many scripts have an option of their own with that name.
    option != "--profile"
        && CONFLICTS.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => option.starts_with(prefix),
            None => option == *pattern,
        })
}
