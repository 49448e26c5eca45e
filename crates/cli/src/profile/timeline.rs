//! Replays what happened to processes in time order, and resolves each sample on the way.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use syscap_format::{Context, Nanos, Pid, Stamp, Tid};

use super::heap::Leaf;
use super::raw_stacks::RawStack;
use super::resolve::{Address, Found, Frames, Module, Resolver};
use super::scan::{Change, Scan, What};
use super::{
    Code, LocationId, NodeId, Process, ProcessId, Profile, Sample, SampleKind, Stacks, Thread,
    ThreadId,
};
use crate::address_map::{self, AddressMap};
use crate::capture::instruction;
use crate::symbols::{SymbolDirs, UNKNOWN, library_name};

type Maps = AddressMap<Arc<Module>>;

/// A process and a thread at some time, with one of the raw stacks or none.
type Question = (Stamp, Tid, Option<u32>);

pub fn replay(scan: Scan, dirs: &SymbolDirs, found: Option<&mut Found>) -> Profile {
    let Scan {
        facts,
        names,
        mut changes,
        samples,
        unsampled,
        stacks: raw_stacks,
        events,
        waits,
        heap,
        totals,
        ..
    } = scan;
    changes.sort_by_key(|change| change.stamp.time);
    let mut raw_samples = samples.into_all();
    raw_samples.sort_by_key(|sample| sample.time);
    let sites = heap.sites().map(|(stamp, tid, leaf)| {
        (stamp, tid, if let Leaf::Raw(raw) = leaf { Some(raw) } else { None })
    });
    let mut questions: Vec<(usize, Question)> = waits
        .waits()
        .chain(sites)
        .chain(totals.threads().map(|(stamp, tid)| (stamp, tid, None)))
        .chain(unsampled.iter().map(|(stamp, it)| (*stamp, Tid(it.tid), None)))
        .enumerate()
        .collect();
    questions.sort_by_key(|(_, (stamp, ..))| stamp.time);
    let mut answers = vec![(ThreadId(0), NodeId::ROOT); questions.len()];

    let mut timeline = Timeline { first_maps: first_maps(&changes), ..Timeline::default() };
    let mut resolver = Resolver::new(names, &facts, dirs, found);
    // What each raw stack came to last, and under which version of its process's maps.
    let mut resolved = vec![None; raw_stacks.all.len()];
    let mut changes = changes.iter().peekable();
    // It is asked in time order.
    let mut answer = |(stamp, tid, stack): Question| {
        while let Some(change) = changes.next_if(|change| change.stamp.time <= stamp.time) {
            timeline.apply(change);
        }
        let (thread, version) = timeline.thread(stamp.pid, tid);
        let Some(stack) = stack else { return (thread, NodeId::ROOT) };
        let (raw, last) = (&raw_stacks.all[stack as usize], &mut resolved[stack as usize]);
        let stack = match *last {
            Some((known, stack)) if known == version => stack,
            _ => timeline.resolve(raw, raw_stacks.addresses(raw), &mut resolver),
        };
        *last = Some((version, stack));
        (thread, stack)
    };

    let periods: Vec<_> = facts
        .parts
        .iter()
        .map(|part| (part.cpu_per_sample().unwrap_or(0), part.wall_per_sample()))
        .collect();
    let mut questions = questions.into_iter().peekable();
    let samples = raw_samples.into_iter().map(|sample| {
        while let Some((index, question)) =
            questions.next_if(|(_, (stamp, ..))| stamp.time <= sample.time)
        {
            answers[index] = answer(question);
        }
        let raw = &raw_stacks.all[sample.stack as usize];
        let (thread, stack) =
            answer((Stamp::new(sample.time, raw.pid), sample.tid, Some(sample.stack)));
        let (micros, kind) = match periods[raw.part] {
            _ if raw.is_own => (0, SampleKind::Own),
            (_, Some(wall)) => (wall / 1_000, SampleKind::Wall),
            (cpu, None) => (cpu, SampleKind::Event),
        };
        Sample {
            time: sample.time,
            thread,
            stack,
            micros: micros as u32,
            count: sample.count,
            kind,
        }
    });
    let mut samples: Vec<_> = samples.collect();
    questions.for_each(|(index, question)| answers[index] = answer(question));
    changes.for_each(|change| timeline.apply(change));
    timeline.link_adopted();

    let Timeline { mut stacks, processes, threads, .. } = timeline;
    let of_unsampled = answers.split_off(answers.len() - unsampled.len());
    for ((stamp, it), (thread, _)) in unsampled.iter().zip(of_unsampled) {
        let names = [super::waits::NOT_SAMPLED].into_iter().chain(it.is_exit.then_some("[exit]"));
        let stack =
            names.fold(NodeId::ROOT, |outer, name| stacks.child(outer, resolver.marker(name)[0]));
        let (micros, kind) = (it.micros, SampleKind::Unsampled);
        samples.push(Sample { time: stamp.time, thread, stack, micros, count: 0, kind });
    }
    if !unsampled.is_empty() {
        samples.sort_by_key(|sample| sample.time);
    }
    let of_totals = answers.split_off(answers.len() - totals.threads().count());
    let totals =
        totals.finish(of_totals.into_iter().map(|it| it.0), &mut stacks, &mut resolver.code);
    let of_sites = answers.split_off(waits.waits().count());
    let (waits, wakers) = waits.finish(answers, &mut stacks, &mut resolver);
    let heap = heap.finish(of_sites, &mut stacks, &mut resolver);
    let code = resolver.code;
    Profile {
        facts,
        code,
        stacks,
        processes,
        threads,
        samples,
        waits,
        wakers,
        heap,
        totals,
        events,
    }
}

/// Other recorders may stamp a map later than the samples inside it. For their processes, this has
/// the earliest map of each address.
fn first_maps(changes: &[Change]) -> HashMap<Pid, Maps> {
    let mut maps = HashMap::<Pid, Maps>::default();
    for change in changes.iter().rev().filter(|change| !change.is_ours) {
        if let What::Map(mapping) = &change.what {
            maps.entry(change.stamp.pid).or_default().insert(mapping.clone());
        }
    }
    maps
}

/// The process that has an id at the moment.
struct Current {
    id: ProcessId,
    /// Shared with the parent until either maps something.
    maps: Rc<Maps>,
    /// Changes with `maps`, and is never the same for two processes.
    version: u32,
    threads: HashMap<Tid, ThreadId>,
    /// Valid for this version. By context, address, and whether it is a leaf.
    frames: HashMap<(Context, u64, bool), Frames>,
}

#[derive(Default)]
struct Timeline {
    stacks: Stacks,
    processes: Vec<Process>,
    threads: Vec<Thread>,
    current: HashMap<Pid, Current>,
    first_maps: HashMap<Pid, Maps>,
    /// Processes from before the recording, with their parents, which may come later in the capture.
    adopted: Vec<(ProcessId, Pid)>,
    first_with_pid: HashMap<Pid, ProcessId>,
    last_version: u32,
    outermost_last: Vec<LocationId>,
}

impl Timeline {
    fn apply(&mut self, Change { stamp, is_ours, what }: &Change) {
        self.last_version += 1;
        let (version, pid) = (self.last_version, stamp.pid);
        let starts_program =
            matches!(what, What::Program(_)) || (!is_ours && matches!(what, What::CommandLine(_)));
        let ended = self.current.get(&pid).and_then(|it| self.processes[it.id.0 as usize].end);
        if starts_program && ended.is_some_and(|end| end < stamp.time) {
            self.current.remove(&pid);
        }
        let is_new = !self.current.contains_key(&pid);
        let (current, process) = self.evident(pid);
        match what {
            What::Map(mapping) => {
                if Rc::make_mut(&mut current.maps).insert(mapping.clone())
                    != address_map::Change::Nothing
                {
                    current.version = version;
                    current.frames = HashMap::default();
                }
            }
            What::CommandLine(line) => {
                process.command_line = line.clone();
                if !is_ours {
                    process.name = library_name(line.split(' ').next().unwrap_or(line)).into();
                    let (name, threads) =
                        (process.name.clone(), std::mem::take(&mut current.threads));
                    // Threads that were sampled before their process had a name get this one.
                    for thread in threads.into_values().map(|id| id.0 as usize) {
                        if &*self.threads[thread].program == UNKNOWN {
                            self.threads[thread].program = name.clone();
                            self.threads[thread].name = name.clone();
                        }
                    }
                }
            }
            What::Program(program) => {
                if program.exec || *process.name != program.name {
                    current.threads.clear();
                }
                process.name = program.name.as_str().into();
                if program.exec {
                    process.start = process.start.or(is_new.then_some(stamp.time));
                    (current.maps, current.version) = (Rc::default(), version);
                    current.frames = HashMap::default();
                }
                let id = current.id;
                self.adopted
                    .extend(program.parent.filter(|_| is_new).map(|parent| (id, Pid(parent))));
            }
            What::Thread(named) => {
                let (thread, _) = self.thread(pid, Tid(named.tid));
                self.threads[thread.0 as usize].name = named.name.as_str().into();
            }
            &What::Fork(child) if child != pid => self.fork(pid, child, stamp.time),
            What::Fork(_) => {}
            What::Exit => {
                process.end = Some(stamp.time);
                current.frames = HashMap::default();
            }
        }
    }

    fn fork(&mut self, parent: Pid, pid: Pid, time: Nanos) {
        let known = self.current.get(&pid).map(|it| self.processes[it.id.0 as usize].start);
        if known == Some(Some(time)) {
            return;
        }
        let (current, process) = self.evident(parent);
        let (name, command_line) = (process.name.clone(), process.command_line.clone());
        let (parent, maps) = (Some(current.id), current.maps.clone());
        self.add(Process { parent, name, command_line, start: Some(time), ..unknown(pid) }, maps);
    }

    fn add(&mut self, process: Process, maps: Rc<Maps>) {
        self.last_version += 1;
        let (id, version) = (ProcessId(self.processes.len() as u32), self.last_version);
        let (threads, frames) = Default::default();
        self.first_with_pid.entry(process.pid).or_insert(id);
        self.current.insert(process.pid, Current { id, maps, version, threads, frames });
        self.processes.push(process);
    }

    /// The process that has `pid`, of which a frame has just told.
    fn evident(&mut self, pid: Pid) -> (&mut Current, &mut Process) {
        if !self.current.contains_key(&pid) {
            self.add(unknown(pid), Rc::default());
        }
        let current = self.current.get_mut(&pid).expect("it was just added");
        let process = &mut self.processes[current.id.0 as usize];
        process.is_evident = true;
        (current, process)
    }

    /// With the version of its process's maps.
    fn thread(&mut self, pid: Pid, tid: Tid) -> (ThreadId, u32) {
        let known =
            self.current.get(&pid).and_then(|it| Some((*it.threads.get(&tid)?, it.version)));
        known.unwrap_or_else(|| {
            let id = ThreadId(self.threads.len() as u32);
            let (current, process) = self.evident(pid);
            let (name, version) = (process.name.clone(), current.version);
            current.threads.insert(tid, id);
            let thread = Thread { process: current.id, tid, program: name.clone(), name };
            self.threads.push(thread);
            (id, version)
        })
    }

    fn resolve(
        &mut self,
        raw: &RawStack,
        addresses: &[u64],
        resolver: &mut Resolver<'_>,
    ) -> NodeId {
        let Some(current) = self.current.get_mut(&raw.pid) else { return NodeId::ROOT };
        let (mut context, mut is_leaf) = (Context::User, true);
        for &stored in addresses {
            if let Some(next) = Context::from_marker(stored) {
                (context, is_leaf) = (next, true);
                continue;
            }
            let frames = current.frames.entry((context, stored, is_leaf)).or_insert_with(|| {
                let instruction = instruction(stored, is_leaf);
                let address = Address { part: raw.part, pid: raw.pid, stored, instruction };
                let frames = resolver.jit(address).unwrap_or_else(|| match context {
                    Context::User => {
                        let late = || self.first_maps.get(&raw.pid)?.find(instruction);
                        resolver.user(address, current.maps.find(instruction).or_else(late))
                    }
                    Context::Kernel => resolver.kernel(address),
                    Context::Hypervisor => resolver.placeholder("[hypervisor]"),
                    _ => resolver.placeholder("[guest]"),
                });
                resolver.settle(address, &frames);
                frames
            });
            self.outermost_last.extend(frames.iter().rev());
            is_leaf = false;
        }
        if self.outermost_last.is_empty() {
            self.outermost_last.push(Code::NO_STACK);
        }
        let frames = self.outermost_last.drain(..).rev();
        frames.fold(NodeId::ROOT, |caller, frame| self.stacks.child(caller, frame))
    }

    fn link_adopted(&mut self) {
        for (child, parent) in std::mem::take(&mut self.adopted) {
            self.processes[child.0 as usize].parent = self.first_with_pid.get(&parent).copied();
        }
    }
}

fn unknown(pid: Pid) -> Process {
    let (name, command_line) = (UNKNOWN.into(), UNKNOWN.into());
    Process { pid, parent: None, name, command_line, start: None, end: None, is_evident: false }
}
