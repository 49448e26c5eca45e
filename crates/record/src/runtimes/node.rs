//! The options that make node write a perf map.
//!
//! Programs pass `process.execArgv` on to workers, which refuse V8's options. `NODE_OPTIONS` does
//! not show there, but it cannot turn off the log file that V8 then creates in the working folder.
//! So the options go on the command line, with a script that removes them from `process.execArgv`
//! before the program starts.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail};
use syscap_symbols::file_contains;

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::list_files::{self, ListFile};
use super::v8;
use crate::preload;

/// Text that node's executable has, and another program with its name has not: the start of its C++
/// symbols, and for a build without any, a variable that it reads.
const SIGNATURES: [&str; 2] = ["_ZN4node5Start", "NODE_OPTIONS"];

/// node's own options that conflict with the added ones. A trailing `*` matches any ending.
const CONFLICTS: [&str; 12] = [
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

pub(super) fn options_to_add(invocation: &Invocation) -> Result<AddedOptions> {
    let is_node =
        SIGNATURES.iter().any(|text| file_contains(&invocation.executable, text.as_bytes()));
    // The script's own arguments are searched too, since only node knows where they begin.
    let given = invocation.arguments_and_variables(&["NODE_OPTIONS"]);
    if !is_node || !v8::needs_options(&given, &CONFLICTS)? {
        return Ok(AddedOptions::default());
    }
    let variable = invocation.variable("NODE_OPTIONS");
    if variable.split_whitespace().any(|word| word == "-r" || word.starts_with("--require")) {
        bail!("the module that NODE_OPTIONS requires would see them in process.execArgv");
    }
    if let Some(file) = environment_files(&given).find(|file| may_set_options(file, invocation)) {
        bail!("they could conflict with the NODE_OPTIONS in {file}");
    }
    list_files::check_writable(invocation.pid)?;
    let script = preload::install(&preload::NODE_SCRIPT)
        .context("the script that hides them from process.execArgv could not be installed")?;
    let mut require = OsString::from("--require=");
    require.push(&script);
    Ok(AddedOptions {
        options: v8::options().map(OsString::from).chain([require]).collect(),
        script: Some(script),
        list_file: Some(ListFile::PerfMap),
        ..AddedOptions::default()
    })
}

/// The files that `--env-file` and `--env-file-if-exists` name.
fn environment_files(words: &[String]) -> impl Iterator<Item = &str> {
    words.iter().enumerate().filter_map(|(index, word)| {
        let rest = word.strip_prefix("--env-file")?;
        let attached = rest.split_once('=').map(|(_, file)| file);
        attached.or_else(|| words.get(index + 1).map(String::as_str))
    })
}

fn may_set_options(file: &str, invocation: &Invocation) -> bool {
    let folder = invocation.pid.map_or(".".into(), |pid| format!("/proc/{pid}/cwd"));
    file_contains(&Path::new(&folder).join(file), b"NODE_OPTIONS")
}
