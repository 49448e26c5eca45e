//! The source of whole captures that children write to a descriptor named in their environment.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::Result;
use rustix::fs::MemfdFlags;

use super::child::inherit;
use super::{Recording, Source};

pub struct Traces {
    variables: Vec<&'static str>,
    files: Vec<File>,
}

impl Traces {
    /// Each variable gets a file of its own.
    pub fn new(variables: Vec<&'static str>) -> Self {
        Self { variables, files: Vec::new() }
    }
}

impl Source for Traces {
    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        for variable in &self.variables {
            let file = File::from(rustix::fs::memfd_create("syscap-trace", MemfdFlags::CLOEXEC)?);
            let number = inherit(command, file.as_fd())?;
            command.env(variable, number.to_string());
            self.files.push(file);
        }
        Ok(())
    }

    fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        for (variable, file) in self.variables.iter().zip(self.files.drain(..)) {
            if file.metadata()?.len() > 0 {
                recording.append(variable, file)?;
            }
        }
        Ok(())
    }
}
