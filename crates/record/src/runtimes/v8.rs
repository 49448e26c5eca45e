//! What node and Deno share: the options of their JavaScript engine, V8.

use anyhow::{Result, bail};
use syscap_symbols::runtime::V8_FLAGS;

/// Options that keep V8 from creating `isolate-*.log`. The name `+` stands for an unnamed file.
const NO_LOG_FILE: [&str; 2] = ["--logfile=+", "--no-logfile-per-isolate"];

/// With one of these options, the user has already asked for a perf map or a jitdump.
const PERF_OPTIONS: [&str; 2] = ["--perf-basic-prof", "--perf-prof"];

/// Options that conflict with the added ones. A trailing `*` matches any ending.
const CONFLICTS: [&str; 12] = [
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
];

/// The options that make V8 write a perf map, and no other file.
pub(super) fn options() -> impl Iterator<Item = &'static str> {
    V8_FLAGS.into_iter().chain(NO_LOG_FILE)
}

/// Whether [`options`] are needed beside the `given` ones. Fails if they conflict with those, or if
/// one of `other_conflicts` is given.
pub(super) fn needs_options(given: &[String], other_conflicts: &[&str]) -> Result<bool> {
    let names =
        || given.iter().map(|word| word.split('=').next().unwrap_or_default().replace('_', "-"));
    if names().any(|name| PERF_OPTIONS.iter().any(|prefix| name.starts_with(prefix))) {
        return Ok(false);
    }
    // `--profile` matches `--prof*`, but many scripts have an option of their own with that name.
    for name in names().filter(|name| name != "--profile") {
        let matches = |pattern: &&str| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == *pattern,
        };
        if CONFLICTS.iter().chain(other_conflicts).any(matches) {
            bail!("they could conflict with {name}");
        }
    }
    Ok(true)
}
