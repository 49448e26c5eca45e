//! The options that make a HotSpot JVM keep frame pointers and write a perf map.
//!
//! A JVM refuses to start with an option that it does not know, and the option that changes this
//! would also hide the user's typing mistakes. So an option is added only if the JVM's library
//! contains its name. The version is a less reliable guide, and some JDKs have no `release` file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use syscap_symbols::file_contains;

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::list_files::{self, ListFile};

/// The environment variables from which the JVM reads options.
const OPTION_VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];
pub(super) const FRAME_POINTER: &str = "PreserveFramePointer";
pub(super) const DUMP_MAP: &str = "DumpPerfMapAtExit";
const UNLOCK: &str = "UnlockDiagnosticVMOptions";

pub(super) const TOO_OLD: &str =
    "java names its methods only from JDK 16 on; run the program on a newer JDK";

/// Options that print the added ones, or that bring in other options before them.
const CONFLICTS: [&str; 4] =
    ["-XX:+PrintCommandLineFlags", "-XX:+PrintVMOptions", "-XX:+PrintFlags", "-XX:Flags="];

pub(super) fn options_to_add(invocation: &Invocation) -> Result<AddedOptions> {
    let given_options = invocation.arguments_and_variables(&OPTION_VARIABLES);
    for word in &given_options {
        // The launcher splits the options of a `#!` line only while they are its first argument.
        if CONFLICTS.iter().any(|prefix| word.starts_with(prefix)) || word.starts_with("--source ")
        {
            bail!("they could conflict with {word}");
        }
    }
    // The JVM reads these variables before its command line, so an added option would override
    // them.
    let environment_options = OPTION_VARIABLES.map(|name| invocation.variable(name)).join(" ");
    ensure!(
        !environment_options
            .split_whitespace()
            .any(|word| word.starts_with('@') || word.contains("VMOptionsFile")),
        "they could override the options file that the environment names"
    );
    let library = jvm_library(&invocation.executable)
        .context("its libjvm.so was not found, so it might not accept them")?;
    let accepts = |option: &str| file_contains(&library, format!("{option}\0").as_bytes());
    ensure!(accepts(FRAME_POINTER), "this JVM does not have -XX:+{FRAME_POINTER}");

    let is_given = |option: &str| given_options.iter().any(|word| word.contains(option));
    let mut added = AddedOptions::default();
    if !is_given(FRAME_POINTER) {
        added.options.push(format!("-XX:+{FRAME_POINTER}").into());
    }
    if is_given(DUMP_MAP) {
        return Ok(added);
    }
    if !accepts(DUMP_MAP) {
        added.note = Some(TOO_OLD.into());
    } else if let Err(reason) = list_files::check_writable(invocation.pid) {
        added.note = Some(format!("java will not name its methods, because {reason:#}"));
    } else {
        // The user's own diagnostic options stay locked or unlocked, as they would have been.
        let is_unlocked = environment_options
            .rfind(UNLOCK)
            .is_some_and(|index| environment_options[..index].ends_with('+'));
        let restore = format!("-XX:{}{UNLOCK}", if is_unlocked { '+' } else { '-' });
        let options = [format!("-XX:+{UNLOCK}"), format!("-XX:+{DUMP_MAP}"), restore];
        added.options.extend(options.map(Into::into));
        added.list_file = Some(ListFile::PerfMap);
    }
    Ok(added)
}

fn jvm_library(executable: &Path) -> Option<PathBuf> {
    let home = executable.parent()?.parent()?;
    // JDK 8 has a folder for the architecture.
    let architecture = if cfg!(target_arch = "x86_64") { "amd64" } else { "aarch64" };
    let folders = ["lib".into(), format!("lib/{architecture}"), format!("jre/lib/{architecture}")];
    folders
        .iter()
        .map(|folder| home.join(folder).join("server/libjvm.so"))
        .find(|path| path.is_file())
}
