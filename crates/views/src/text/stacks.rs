//! The output of `syscap stacks`: each distinct stack, with the threads that have it.
//!
//! The profile has one wait for each thread. A running thread waits for a CPU.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{escape_control, pluralize};
use syscap_capture::waits::Cause;
use syscap_format::Tid;
use syscap_profile::{
    Deadlock, FunctionKind, LocationId, NodeId, ProcessId, Selection, ThreadId, Wait,
};

use super::header::wrap;
use super::style::{bold, dim, yellow};
use crate::shared::calls::{CallSums, target_name, thread_title};
use crate::shared::shorten::{shorten, shorten_command};
use crate::shared::{deadlocks, warnings};

const MAX_LISTED_THREADS: usize = 8;

pub struct Stacks<'a> {
    selection: &'a Selection<'a>,
    deadlocks: Vec<Deadlock<'a>>,
    groups: BTreeMap<ProcessId, Vec<Group<'a>>>,
}

/// What the threads of one group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    stack: NodeId,
    state: &'static str,
    lock: Option<String>,
    holder: Option<Tid>,
}

struct Group<'a> {
    key: GroupKey,
    waits: Vec<&'a Wait>,
    is_deadlocked: bool,
}

fn state_name(letter: Option<&u8>) -> &'static str {
    match letter {
        Some(b'R') | None => "running",
        Some(b'D') => "uninterruptible",
        Some(b'T') => "stopped",
        Some(b't') => "stopped by a debugger",
        Some(_) => "blocked",
    }
}

impl<'a> Stacks<'a> {
    /// `states` has the letter of each thread's state. The selection's metric must be `wait`.
    pub fn new(selection: &'a Selection<'a>, states: &BTreeMap<Tid, u8>) -> Self {
        let profile = selection.profile;
        let deadlocks = profile.deadlocks(1);
        let holders: BTreeMap<ThreadId, Tid> =
            profile.scheduling.holds.iter().map(|hold| (hold.waiter, hold.holder)).collect();
        let mut waits = BTreeMap::<(ProcessId, GroupKey), Vec<&Wait>>::new();
        for (wait, _) in selection.kept_waits() {
            let thread = profile.thread(wait.thread);
            let call = profile.scheduling.call_of(wait).filter(|_| wait.cause == Cause::Lock);
            let key = GroupKey {
                stack: selection.map_stack(wait.stack),
                state: state_name(states.get(&thread.tid)),
                lock: call.and_then(|call| target_name(call, wait.cause)),
                holder: holders.get(&wait.thread).copied(),
            };
            waits.entry((thread.process, key)).or_default().push(wait);
        }
        let mut groups = BTreeMap::<ProcessId, Vec<Group<'_>>>::new();
        for ((process, key), waits) in waits {
            let mut stuck = deadlocks.iter().flat_map(|deadlock| &deadlock.waits);
            let is_deadlocked =
                stuck.any(|stuck| waits.iter().any(|wait| wait.thread == stuck.thread));
            groups.entry(process).or_default().push(Group { key, waits, is_deadlocked });
        }
        for groups in groups.values_mut() {
            groups.sort_by_key(|group| {
                let first = group.waits[0];
                (
                    !group.is_deadlocked,
                    first.cause == Cause::Parked,
                    profile.thread(first.thread).tid,
                )
            });
        }
        Self { selection, deadlocks, groups }
    }

    /// The group's frames, leaf first, without the marker for the cause.
    fn frames(&self, group: &Group<'_>) -> impl Iterator<Item = LocationId> {
        let stack = group.waits[0].has_stack.then_some(group.key.stack);
        stack
            .into_iter()
            .flat_map(|stack| self.selection.stacks.ancestry(stack).skip(1))
            .map(|(_, frame)| frame)
    }

    fn calls(group: &Group<'_>) -> CallSums {
        let mut calls = CallSums::default();
        for wait in &group.waits {
            calls.add(wait, 1);
        }
        calls
    }

    fn title(&self, group: &Group<'_>) -> String {
        let profile = self.selection.profile;
        let threads = group.waits.iter().map(|wait| thread_title(profile.thread(wait.thread)));
        let mut names = threads.take(MAX_LISTED_THREADS).collect::<Vec<_>>().join(", ");
        if group.waits.len() > MAX_LISTED_THREADS {
            names += &format!(" and {} more", group.waits.len() - MAX_LISTED_THREADS);
        }
        match group.waits.len() {
            1 => format!("Thread {names}"),
            count => format!("{}: {names}", pluralize(count as u64, "thread")),
        }
    }

    fn status(&self, group: &Group<'_>) -> String {
        let Wait { cause, has_stack, .. } = *group.waits[0];
        let mut text = if group.is_deadlocked { "deadlocked" } else { group.key.state }.to_owned();
        if let Some(calls) = Self::calls(group).describe(self.selection.profile, cause) {
            text += &format!(" in {calls}");
        }
        if !matches!(cause, Cause::Cpu | Cause::Other) {
            text += &format!(" [{}]", cause.label());
        }
        match (group.key.holder, cause) {
            (Some(tid), Cause::Child) => text += &format!(", joining thread {tid}"),
            (Some(tid), _) => text += &format!(", held by thread {tid}"),
            (None, Cause::Lock) => text += ", whose holder is unknown",
            _ if !has_stack => {
                text += ", and could not be stopped safely in time; `syscap record -p` samples it"
            }
            _ => {}
        }
        text
    }

    pub fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let profile = self.selection.profile;
        for line in warnings::stack_warnings(self.selection)
            .iter()
            .flat_map(|text| wrap(&format!("! {text}"), width, "  "))
        {
            writeln!(out, "{}", dim(&line))?;
        }
        for (index, (&id, groups)) in self.groups.iter().enumerate() {
            let process = profile.process(id);
            let threads =
                pluralize(groups.iter().map(|group| group.waits.len() as u64).sum(), "thread");
            let title = format!("Process {}, {threads}: ", process.pid);
            let command = shorten_command(&process.command_line, width.saturating_sub(title.len()));
            writeln!(out, "{}{}", if index > 0 { "\n" } else { "" }, bold(&(title + &command)))?;
            for deadlock in self
                .deadlocks
                .iter()
                .filter(|deadlock| profile.thread(deadlock.waits[0].thread).process == id)
            {
                writeln!(out, "\n{}", yellow("Deadlock:"))?;
                for line in deadlocks::clauses(self.selection, deadlock)
                    .iter()
                    .flat_map(|clause| wrap(clause, width - 2, "  "))
                {
                    writeln!(out, "  {}", yellow(&line))?;
                }
            }
            for group in groups {
                writeln!(out)?;
                for line in wrap(&self.title(group), width, "  ") {
                    writeln!(out, "{}", bold(&line))?;
                }
                for line in wrap(&self.status(group), width - 2, "  ") {
                    writeln!(out, "  {line}")?;
                }
                for frame in self.frames(group) {
                    writeln!(out, "    {}", self.describe_frame(frame, width - 4))?;
                }
            }
        }
        Ok(())
    }

    fn describe_frame(&self, frame: LocationId, width: usize) -> String {
        let code = &self.selection.profile.code;
        let location = code.location(frame);
        let function = code.function_at(frame);
        let place = match &location.file {
            Some(file) if location.line > 0 && function.script_file.is_none() => {
                format!("{}:{}", syscap_base::text::file_name(file), location.line)
            }
            _ => function.place(location.line),
        };
        let place = escape_control(&place);
        let name = shorten(&function.name, width.saturating_sub(place.len() + 2).max(width / 2));
        let name = if function.kind() == FunctionKind::Kernel { dim(&name) } else { name };
        format!("{name}  {}", dim(&place)).trim_end().to_owned()
    }

    pub fn to_json(&self) -> Value {
        let profile = self.selection.profile;
        let frame_json = |frame| {
            let location = profile.code.location(frame);
            let function = profile.code.function_at(frame);
            json!({
                "name": &*function.name,
                "library": &*function.library,
                "file": location.file,
                "line": (location.line > 0).then_some(location.line),
                "inlined": location.is_inlined,
            })
        };
        let thread_json = |wait: &&Wait| {
            let thread = profile.thread(wait.thread);
            let call = profile.scheduling.call_of(wait);
            let target = call.and_then(|call| target_name(call, wait.cause));
            json!({ "tid": thread.tid.0, "name": &*thread.name, "call": call.map(|call| &*call.name), "target": target })
        };
        let group_json = |group: &Group<'_>| {
            json!({
                "state": group.key.state,
                "cause": Some(group.waits[0].cause).filter(|cause| cause.is_blocked()),
                "deadlocked": group.is_deadlocked,
                "holder": group.key.holder.map(|tid| tid.0),
                "threads": group.waits.iter().map(thread_json).collect::<Vec<_>>(),
                "frames": self.frames(group).map(frame_json).collect::<Vec<_>>(),
            })
        };
        let processes = self.groups.iter().map(|(&id, groups)| {
            let process = profile.process(id);
            json!({
                "pid": process.pid.0,
                "command": &*process.command_line,
                "stacks": groups.iter().map(group_json).collect::<Vec<_>>(),
            })
        });
        json!({
            "processes": processes.collect::<Vec<_>>(),
            "deadlocks": self.deadlocks.iter().map(|deadlock| deadlocks::to_json(self.selection, deadlock)).collect::<Vec<_>>(),
            "warnings": warnings::stack_warnings(self.selection),
        })
    }
}
