//! The syscalls view: blocked time and CPU time in the kernel, by system call, file and caller.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_base::text::{count, nanos, truncate_start};
use syscap_capture::KernelMarker;
use syscap_profile::{FunctionKind, NodeId, Profile, Selection};

use super::{Explanation, Section, max_details, time_cell};
use crate::shared::call_site::{CallSite, CallSites, is_system};
use crate::shared::calls::{TARGET_COLUMNS, target_name};

const UNKNOWN: &str = "[call not caught]";
const ENTRY_PREFIXES: [&str; 4] = ["__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_"];

#[derive(Clone, Copy, Default)]
struct Sum {
    blocked: u64,
    waits: u64,
    kernel: u64,
}

impl Sum {
    fn add(&mut self, more: Self) {
        self.blocked = self.blocked.saturating_add(more.blocked);
        self.waits += more.waits;
        self.kernel = self.kernel.saturating_add(more.kernel);
    }

    fn rank(&self) -> Reverse<u64> {
        Reverse(self.blocked.saturating_add(self.kernel))
    }

    fn cells(&self) -> [String; 3] {
        [
            time_cell(self.blocked),
            if self.waits == 0 { String::new() } else { count(self.waits) },
            time_cell(self.kernel),
        ]
    }

    fn add_to_json(&self, object: &mut Value) {
        object["blocked"] = json!(self.blocked / 1_000);
        object["waits"] = json!(self.waits);
        object["kernel"] = json!(self.kernel / 1_000);
    }
}

/// The sums of one system call, by its target and its caller.
type Places<'a> = BTreeMap<(Option<String>, CallSite<'a>), Sum>;

pub fn explain<'a>(selection: &'a Selection<'a>, max_calls: usize) -> Explanation {
    let profile = selection.profile;
    let (calls, idle_nanos) = sum_calls(selection);
    let mut calls: Vec<_> =
        calls.into_iter().map(|(name, places)| (name, total(&places), places)).collect();
    calls.sort_by_key(|(_, sum, _)| sum.rank());

    let mut section = Section::new(&[
        "Blocked",
        "Waits",
        "Kernel CPU",
        "System call, and below it its files and callers",
    ]);
    section.notes.extend(missing_data(profile, calls.is_empty()));
    if idle_nanos > 0 {
        section.notes.push(format!(
            "Idle threads were blocked for another {}, which --view waits lists.",
            nanos(idle_nanos)
        ));
    }
    let mut json = Vec::new();
    for (name, sum, places) in calls.iter().take(max_calls) {
        let mut places: Vec<_> = places.iter().collect();
        places.sort_by_key(|(_, sum)| sum.rank());
        section.heading(&sum.cells(), name.to_string(), None);
        for ((target, site), sum) in places.iter().take(max_details(max_calls)) {
            let target = target
                .as_ref()
                .map(|target| format!("{}, ", truncate_start(target, TARGET_COLUMNS)));
            section.detail(
                &sum.cells(),
                format!("{}in {}", target.unwrap_or_default(), site.describe(&profile.code)),
            );
        }
        section.omit(places.len(), max_details(max_calls), "place");

        let places = places.iter().map(|((target, site), sum)| {
            let mut object = json!({ "target": target });
            site.add_to_json(&profile.code, &mut object);
            sum.add_to_json(&mut object);
            object
        });
        let mut object = json!({ "call": name });
        sum.add_to_json(&mut object);
        object["places"] = places.collect();
        json.push(object);
    }
    section.omit(calls.len(), max_calls, "system call");
    Explanation { sections: vec![section], json: json.into() }
}

fn total(places: &Places<'_>) -> Sum {
    let mut total = Sum::default();
    for &sum in places.values() {
        total.add(sum);
    }
    total
}

/// Also returns the blocked time of idle threads, which is left out unless the user chose threads.
fn sum_calls<'a>(selection: &'a Selection<'a>) -> (BTreeMap<&'a str, Places<'a>>, u64) {
    let profile = selection.profile;
    let times = profile.thread_times();
    let mut idle_nanos = 0_u64;
    let mut by_stack = HashMap::<_, Sum>::default();
    for (wait, blocked) in selection.kept_waits().filter(|(wait, _)| wait.cause.is_blocked()) {
        if times[wait.thread.0 as usize].is_idle && selection.filter.threads.is_empty() {
            idle_nanos = idle_nanos.saturating_add(blocked);
        } else {
            by_stack.entry((wait.stack, wait.call, wait.cause)).or_default().add(Sum {
                blocked,
                waits: wait.count.into(),
                kernel: 0,
            });
        }
    }
    let mut sites = CallSites::new(selection);
    let mut calls = BTreeMap::<&str, Places<'_>>::new();
    for ((stack, call, cause), sum) in by_stack {
        let call = call.map(|index| &profile.scheduling.calls[index as usize]);
        let key = (call.and_then(|call| target_name(call, cause)), sites.of_stack(stack));
        calls
            .entry(call.map_or(UNKNOWN, |call| &call.name))
            .or_default()
            .entry(key)
            .or_default()
            .add(sum);
    }

    let mut sampled = HashMap::<NodeId, Sum>::default();
    for (sample, micros) in selection.kept_samples() {
        sampled
            .entry(sample.stack)
            .or_default()
            .add(Sum { kernel: micros.saturating_mul(1_000), ..Sum::default() });
    }
    for (stack, sum) in sampled {
        if let Some(KernelMarker { call, target }) = kernel_call(profile, stack) {
            let key = (target.map(str::to_owned), sites.of_stack(stack));
            calls.entry(call).or_default().entry(key).or_default().add(sum);
        }
    }
    (calls, idle_nanos)
}

/// What a sample did in the kernel, or `None` if it is in user code.
fn kernel_call(profile: &Profile, stack: NodeId) -> Option<KernelMarker<'_>> {
    let code = &profile.code;
    let (_, leaf) = profile.stacks.get(stack)?;
    let functions = profile.stacks.ancestry(stack).map(|(_, location)| code.function_at(location));
    if let Some(KernelMarker { call, .. }) = KernelMarker::parse(&code.function_at(leaf).name) {
        // The C library names its wrappers after their calls, apart from prefixes.
        let mut wrappers =
            functions.skip(1).take_while(|function| is_system(function) && function.has_symbol);
        let wrapper = wrappers
            .find(|function| !function.name.contains("syscall"))
            .filter(|_| call == KernelMarker::UNKNOWN_CALL);
        let call = wrapper.map_or(call, |function| {
            function.name.trim_start_matches('_').trim_start_matches("libc_")
        });
        return Some(KernelMarker { call, target: code.location(leaf).file.as_deref() });
    }
    let names: Vec<&str> = functions
        .take_while(|function| function.kind() == FunctionKind::Kernel)
        .map(|function| &*function.name)
        .collect();
    let entry = names
        .iter()
        .rev()
        .find_map(|name| ENTRY_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)));
    let is_call =
        names.iter().any(|name| name.starts_with("entry_SYSCALL") || name.starts_with("el0_svc"));
    let call =
        entry.unwrap_or(if is_call { KernelMarker::UNKNOWN_CALL } else { KernelMarker::NO_CALL });
    (!names.is_empty()).then_some(KernelMarker { call, target: None })
}

fn missing_data(profile: &Profile, is_empty: bool) -> Option<String> {
    let has_kernel_time =
        profile.info.recordings().any(|recording| recording.kernel || recording.kernel_calls);
    let note = match (profile.info.has_waits(), has_kernel_time) {
        (false, false) if is_empty => "The capture has no system calls; record with --waits.",
        (false, _) => "The capture has no blocked time; record with --waits.",
        (true, false) => {
            "The capture has no CPU time in the kernel. An ordinary user gets that only for a command that syscap launches."
        }
        (true, true) if is_empty => "No system call passes the filters.",
        (true, true) => return None,
    };
    Some(note.into())
}
