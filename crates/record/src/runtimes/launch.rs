//! Builds the command to launch. Where it is safe, options are added that make a runtime write a
//! perf map.
//!
//! Options go on the command line and never into the environment, because a child process may be
//! another version of the runtime, or may see another `/tmp`.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Result, ensure};
use syscap_symbols::runtime::Runtime;

use super::added_options::AddedOptions;
use super::invocation::{Environment, Invocation};
use super::{java, node};

/// A command that is ready to be launched.
pub struct PreparedCommand {
    pub command: Command,
    /// Whether the command writes a perf map that the user did not ask for.
    pub writes_perf_map: bool,
    /// A message that tells the user why the runtime's functions will have no symbols.
    pub note: Option<String>,
}

impl PreparedCommand {
    /// Takes the command line `words` unchanged, with `variables` added to the environment.
    pub fn plain(words: &[OsString], variables: &[(OsString, OsString)]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(variables.iter().cloned());
        Self { command, writes_perf_map: false, note: None }
    }

    /// Like [`plain`](Self::plain), but adds options if `words` start a runtime that takes them
    /// safely.
    pub fn with_runtime_options(words: &[OsString], variables: &[(OsString, OsString)]) -> Self {
        let plain = Self::plain(words, variables);
        let Some(invocation) = Invocation::parse(words, Environment(variables)) else {
            return plain;
        };
        match options_to_add(&invocation) {
            Ok(AddedOptions { options, note, .. }) if options.is_empty() => Self { note, ..plain },
            Ok(AddedOptions { options, writes_perf_map, note }) => {
                let words = [vec![invocation.program], options, invocation.arguments].concat();
                Self { writes_perf_map, note, ..Self::plain(&words, variables) }
            }
            Err(reason) => {
                let program = invocation.program.display();
                let note = format!("no options were added to {program}, because {reason:#}");
                Self { note: Some(note), ..plain }
            }
        }
    }
}

/// An error gives the reason to add no options, as a clause that can follow "because".
fn options_to_add(invocation: &Invocation<'_>) -> Result<AddedOptions> {
    ensure!(
        !invocation.is_wrapper(),
        "it is a wrapper around an unknown version; to get function names, record the program that \
         it starts"
    );
    match invocation.runtime {
        Runtime::Node => node::options_to_add(invocation),
        Runtime::Java => java::options_to_add(invocation),
    }
}
