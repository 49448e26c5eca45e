//! Builds the command to launch. Where it is safe, options are added that make a runtime list its
//! code.
//!
//! Options go on the command line and are never inherited, because a child process may be another
//! version of the runtime, or may see another `/tmp`. Each runtime that the command starts in turn
//! asks for its own options, through the launcher library.

use std::ffi::OsString;
use std::process::Command;

use syscap_format::Pid;

use super::invocation::{Environment, Invocation};
use super::launch_log::LaunchLog;
use super::list_files::ListFile;
use super::option_server::OptionServer;
use super::{options, wrappers};
use crate::options::Options;

pub struct RuntimeLauncher<'a> {
    options: &'a Options,
    log: LaunchLog,
    server: Option<OptionServer>,
    /// The file that the latest command was told to write.
    list_file: Option<ListFile>,
}

impl<'a> RuntimeLauncher<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, log: LaunchLog::default(), server: None, list_file: None }
    }

    pub fn log(&self) -> &LaunchLog {
        &self.log
    }

    /// The command of the recording, with added options if it is a runtime that takes them safely.
    pub fn command(&mut self) -> Command {
        let words = self.words_with_options().unwrap_or_else(|| self.options.command.clone());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(self.options.environment.iter().cloned());
        command
    }

    /// Makes a command that may start a runtime preload the launcher library. Call this after other
    /// libraries were added, so that this one starts before them.
    pub fn reach_later_runtimes(&mut self, command: &mut Command) {
        let environment = Environment(&self.options.environment);
        if !options::are_wanted(self.options)
            || !wrappers::may_start_runtime(&self.options.command, environment)
        {
            return;
        }
        if self.server.is_none() {
            match OptionServer::start(self.log.clone()) {
                Ok(server) => self.server = Some(server),
                Err(reason) => self.log.add_note(format!(
                    "no options were added to the runtimes that the command starts, because \
                     {reason:#}"
                )),
            }
        }
        if let Some(server) = &self.server {
            server.prepare(command);
        }
    }

    /// Notes the process id that the command has got.
    pub fn note_launched(&mut self, pid: Pid) {
        if let Some(kind) = self.list_file.take() {
            self.log.add_file(kind, pid);
        }
    }

    /// Lets the runtimes that start from now on run unchanged.
    pub fn stop(&mut self) {
        self.server = None;
    }

    fn words_with_options(&mut self) -> Option<Vec<OsString>> {
        let Options { command, environment, .. } = self.options;
        let invocation = Invocation::parse(command, Environment(environment))
            .filter(|invocation| options::are_wanted(self.options) && !invocation.is_wrapper())?;
        let added = options::choose(&invocation);
        if let Some(note) = added.note {
            self.log.add_note(note);
        }
        if added.options.is_empty() {
            return None;
        }
        self.list_file = added.list_file;
        let (before, after) = invocation.arguments.split_at(added.follows_subcommand.into());
        Some([&[invocation.program], before, &added.options, after].concat())
    }
}

impl Drop for RuntimeLauncher<'_> {
    fn drop(&mut self) {
        self.stop();
        self.log.remove_all_files();
    }
}
