//! `syscap stacks`, which prints the current stack of every thread.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use syscap_base::procfs;
use syscap_base::text::file_name;
use syscap_format::Pid;
use syscap_profile::{Filter, Frames, Metric, ProfileBuilder, Selection};
use syscap_views::text::TerminalSize;
use syscap_views::text::stacks::Stacks;

use super::input::SymbolArgs;
use super::output::{to_stdout, write_json};

/// Print what every thread of a running process is doing now, and find deadlocks
#[derive(clap::Args)]
pub struct StacksArgs {
    /// The processes to read. A name selects each of your processes that runs a program of that name
    #[arg(short, long, value_name = "PID|NAME", value_delimiter = ',', num_args = 1.., required = true)]
    pid: Vec<String>,

    /// The frames to show where a script and native code share a stack
    #[arg(long, value_name = "KIND", value_parser = crate::choice::choice::<Frames>())]
    #[arg(default_value_t = Frames::Default)]
    frames: Frames,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    symbols: SymbolArgs,
}

impl StacksArgs {
    pub fn run(self) -> Result<()> {
        let mut pids = BTreeSet::new();
        for word in &self.pid {
            pids.extend(find_processes(word)?);
        }
        let pids: Vec<Pid> = pids.into_iter().collect();
        let symbol_dirs = self.symbols.search()?;
        let (builder, states) = syscap_record::snapshot::take(&pids, ProfileBuilder::default())?;
        ensure!(!states.is_empty(), "the process has exited");
        let profile = builder.finish(Default::default(), &symbol_dirs)?;
        let filter = Filter { frames: self.frames, ..Filter::default() };
        let selection = Selection::new(&profile, Some(Metric::Wait), &filter)?;
        let stacks = Stacks::new(&selection, &states);
        to_stdout(|out| {
            if self.json {
                return Ok(write_json(out, &stacks.to_json(), true)?);
            }
            Ok(stacks.print(out, TerminalSize::of(std::io::stdout()).width)?)
        })
    }
}

/// The id of a thread selects the thread's process. For root, a name selects the processes of all users.
fn find_processes(word: &str) -> Result<Vec<Pid>> {
    if let Ok(id) = word.parse() {
        return Ok(vec![
            procfs::process_of(id).with_context(|| format!("there is no process {id}"))?,
        ]);
    }
    let has_name = |&pid: &Pid| {
        let program = procfs::arguments(pid).into_iter().next();
        procfs::thread_name(pid, pid.into()).is_some_and(|name| name == word)
            || program.is_some_and(|program| file_name(&String::from_utf8_lossy(&program)) == word)
    };
    let own_pid = Pid(std::process::id() as i32);
    let mut pids: Vec<_> = procfs::all_processes().into_iter().filter(has_name).collect();
    pids.retain(|&pid| pid != own_pid && procfs::is_running(pid));
    ensure!(!pids.is_empty(), "there is no process named {word}");
    let user = rustix::process::geteuid();
    pids.retain(|&pid| user.is_root() || procfs::user(pid) == Some(user.as_raw()));
    ensure!(
        !pids.is_empty(),
        "every process named {word} belongs to another user; run syscap as that user, or with sudo"
    );
    Ok(pids)
}
