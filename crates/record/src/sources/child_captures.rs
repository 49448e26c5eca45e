//! The source of whole captures that children write to a descriptor named in their environment.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::Result;
use rustix::fs::MemfdFlags;
use syscap_capture::{ChildCapture, Event};

use crate::child::pass_descriptor;
use crate::context::{SourceContext, global_stamp};
use crate::source::Source;

pub struct ChildCaptureSource {
    variables: Vec<&'static str>,
    files: Vec<File>,
}

impl ChildCaptureSource {
    /// Each of the environment variables gets a file of its own.
    pub fn new(variables: Vec<&'static str>) -> Self {
        Self { variables, files: Vec::new() }
    }
}

impl Source for ChildCaptureSource {
    fn start(&mut self, context: &mut SourceContext) -> Result<()> {
        if !self.variables.is_empty() {
            context.processes_mut().keep_history();
        }
        Ok(())
    }

    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        for variable in &self.variables {
            let file = File::from(rustix::fs::memfd_create("syscap-trace", MemfdFlags::CLOEXEC)?);
            let number = pass_descriptor(command, file.as_fd())?;
            command.env(variable, number.to_string());
            self.files.push(file);
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        for (variable, file) in self.variables.iter().zip(self.files.drain(..)) {
            if file.metadata()?.len() > 0 {
                let tracked = context.processes().mapped_pids().clone();
                let is_tracked = |pid| tracked.contains(&pid);
                let capture = ChildCapture { variable, file: &file, is_tracked: &is_tracked };
                context.emit(global_stamp(), Event::ChildCapture(capture))?;
            }
        }
        Ok(())
    }
}
