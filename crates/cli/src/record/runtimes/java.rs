//! The options that make a HotSpot JVM keep frame pointers and write a perf map.
//!
//! A JVM refuses to start with an option that it does not know, and the option that changes this
//! would also hide the user's typing mistakes. So an option is added only if the JVM's library
//! contains its name. The version would tell less, and some JDKs have no `release` file.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::invocation::Invocation;
use super::launch::Addition;
use super::perf_map;
use crate::symbols::file_contains;

const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];
const FRAME_POINTER: &str = "PreserveFramePointer";
const DUMP_MAP: &str = "DumpPerfMapAtExit";
const UNLOCK: &str = "UnlockDiagnosticVMOptions";

/// Options that print the added ones, or that bring in other options before them.
const CONFLICTS: [&str; 4] =
    ["-XX:+PrintCommandLineFlags", "-XX:+PrintVMOptions", "-XX:+PrintFlags", "-XX:Flags="];

pub(super) fn addition(invocation: &Invocation<'_>) -> Result<Addition> {
    let words = invocation.words_with(&VARIABLES);
    for word in &words {
        // The launcher splits the options of a `#!` line only while they are its first argument.
        if CONFLICTS.iter().any(|it| word.starts_with(it)) || word.starts_with("--source ") {
            bail!("they could conflict with {word}");
        }
    }
    // The JVM reads these variables before its command line, so an added option would override them.
    let earlier = VARIABLES.map(|name| invocation.environment.text(name)).join(" ");
    ensure!(
        !earlier.split_whitespace().any(|it| it.starts_with('@') || it.contains("VMOptionsFile")),
        "they could override the options file that the environment names"
    );
    let library = jvm_library(&invocation.executable)
        .context("its libjvm.so was not found, so it might not accept them")?;
    let accepts = |option: &str| file_contains(&library, format!("{option}\0").as_bytes());
    ensure!(accepts(FRAME_POINTER), "this JVM does not have -XX:+{FRAME_POINTER}");

    let is_given = |option: &str| words.iter().any(|word| word.contains(option));
    let mut addition = Addition::default();
    if !is_given(FRAME_POINTER) {
        addition.options.push(format!("-XX:+{FRAME_POINTER}").into());
    }
    if is_given(DUMP_MAP) {
        return Ok(addition);
    }
    if !accepts(DUMP_MAP) {
        addition.note = Some("java can name its methods only from JDK 16 on".into());
    } else if let Err(reason) = perf_map::check_writable() {
        addition.note = Some(format!("java will not name its methods, because {reason:#}"));
    } else {
        // The user's own diagnostic options stay locked or unlocked, as they would have been.
        let is_unlocked = earlier.rfind(UNLOCK).is_some_and(|at| earlier[..at].ends_with('+'));
        let restore = format!("-XX:{}{UNLOCK}", if is_unlocked { '+' } else { '-' });
        let options = [format!("-XX:+{UNLOCK}"), format!("-XX:+{DUMP_MAP}"), restore];
        addition.options.extend(options.map(Into::into));
        addition.writes_map = true;
    }
    Ok(addition)
}

fn jvm_library(executable: &Path) -> Option<std::path::PathBuf> {
    let home = executable.parent()?.parent()?;
    // JDK 8 has a folder for the architecture.
    let architecture = if cfg!(target_arch = "x86_64") { "amd64" } else { "aarch64" };
    let folders = ["lib".into(), format!("lib/{architecture}"), format!("jre/lib/{architecture}")];
    folders.iter().map(|it| home.join(it).join("server/libjvm.so")).find(|it| it.is_file())
}
