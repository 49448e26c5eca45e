//! Builds the command, with the options that make a runtime write a perf map where they are harmless.
//!
//! Options go on the command line and never into the environment, because a child process may be
//! another version of the runtime, or may see another `/tmp`.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Result, ensure};

use super::invocation::{Environment, Invocation};
use super::{java, node, python};
use crate::symbols::runtime::Runtime;

/// What to put before the user's own arguments.
#[derive(Default)]
pub(super) struct Addition {
    pub options: Vec<OsString>,
    /// Whether the options make the runtime write a perf map.
    pub writes_map: bool,
    /// What the user should know about the limits of these options.
    pub note: Option<String>,
}

pub struct Launch {
    pub command: Command,
    /// Whether the command writes a perf map that the user did not ask for.
    pub writes_map: bool,
    /// Why the runtime's functions will have no names.
    pub note: Option<String>,
}

impl Launch {
    /// Runs `words` unchanged, with `variables` added to the environment.
    pub fn plain(words: &[OsString], variables: &[(OsString, OsString)]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(variables.iter().cloned());
        Self { command, writes_map: false, note: None }
    }

    /// As [`plain`](Self::plain), but adds options if `words` start a runtime that takes them safely.
    pub fn with_runtime_options(words: &[OsString], variables: &[(OsString, OsString)]) -> Self {
        let plain = Self::plain(words, variables);
        let Some(invocation) = Invocation::parse(words, Environment(variables)) else {
            return plain;
        };
        match addition(&invocation) {
            Ok(Addition { options, note, .. }) if options.is_empty() => Self { note, ..plain },
            Ok(Addition { options, writes_map, note }) => {
                let words = [vec![invocation.program], options, invocation.arguments].concat();
                Self { writes_map, note, ..Self::plain(&words, variables) }
            }
            Err(reason) => {
                let program = invocation.program.display();
                let note = format!("no options were added to {program}, because {reason:#}");
                Self { note: Some(note), ..plain }
            }
        }
    }
}

/// An error gives the reason to leave the runtime alone, as a clause that can follow "because".
fn addition(invocation: &Invocation<'_>) -> Result<Addition> {
    ensure!(
        !invocation.is_wrapper(),
        "it is a wrapper around an unknown version; to get function names, record the program that \
         it starts"
    );
    match invocation.runtime {
        Runtime::Node => node::addition(invocation),
        Runtime::Java => java::addition(invocation),
        Runtime::Python => python::addition(invocation),
    }
}
