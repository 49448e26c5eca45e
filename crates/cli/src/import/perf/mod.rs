//! perf's `perf.data`, from a file or a pipe. One pass finds what it has, and a second converts it.

mod events;
mod file;
mod unwind;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use events::Yield;
use file::PerfData;
use foldhash::HashMap;
use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::{CpuMode, EventRecord, Mmap2FileId, SampleRecord};
use syscap_format::{Context, Nanos, Pid, Stamp, Tid, Writer};
use unwind::{Binaries, Maps};

use crate::address_map::Mapping;
use crate::capture::extension::{Loss, Program, Recording, Thread};
use crate::capture::{Input, TRUNCATED};
use crate::symbols::{boot_id, hex, library_name};
use crate::text::at_most_bytes;

/// The most addresses of each half of a stack, so that both fit a frame.
const DEEPEST: usize = 4000;

pub fn is_start(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PERFILE2") || bytes.starts_with(b"2ELIFREP")
}

pub fn convert(input: &Input, event: Option<&str>, writer: &mut Writer) -> Result<()> {
    // The reader's crate panics at some damage.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let converted = catch_unwind(AssertUnwindSafe(|| convert_sound(input, event, writer)));
    std::panic::set_hook(report);
    converted.unwrap_or_else(|_| Err(anyhow!("it is a damaged perf.data file")))
}

#[derive(Default)]
struct Survey {
    yields: Vec<Yield>,
    lost: u64,
    /// The name and the address of a symbol of the kernel's.
    kernel_start: Option<(String, u64)>,
    first_time: Option<u64>,
    has_kernel_samples: bool,
}

impl Survey {
    fn take(&mut self, attribute: usize, time: u64, record: EventRecord<'_>) {
        self.first_time = self.first_time.or(Some(time).filter(|&time| time > 0));
        let (path, offset) = match record {
            EventRecord::Sample(sample) => {
                self.yields.resize(self.yields.len().max(attribute + 1), Yield::default());
                let sum = &mut self.yields[attribute];
                (sum.samples, sum.events) =
                    (sum.samples + 1, sum.events.saturating_add(sample.period.unwrap_or(1)));
                return self.has_kernel_samples |= sample.cpu_mode == CpuMode::Kernel;
            }
            EventRecord::Lost(lost) => return self.lost = self.lost.saturating_add(lost.count),
            EventRecord::Mmap(map) => (map.path, map.page_offset),
            EventRecord::Mmap2(map) => (map.path, map.page_offset),
            _ => return,
        };
        if let Some(symbol) = path.as_slice().strip_prefix(b"[kernel.kallsyms]") {
            self.kernel_start = Some((String::from_utf8_lossy(symbol).into(), offset));
        }
    }

    /// The kernel is at another address after each boot.
    fn is_this_boot(&self, file: &PerfFile) -> bool {
        let system = rustix::system::uname();
        let is_here = [(file.hostname(), system.nodename()), (file.os_release(), system.release())]
            .iter()
            .all(|(theirs, ours)| matches!(theirs, Ok(Some(theirs)) if theirs.as_bytes() == ours.to_bytes()));
        let has_start = |(symbol, address): &(String, u64)| {
            let lines = std::fs::File::open("/proc/kallsyms")
                .map(|it| std::io::BufRead::lines(std::io::BufReader::new(it)));
            let line = lines
                .into_iter()
                .flatten()
                .map_while(Result::ok)
                .find(|line| line.rsplit(' ').next() == Some(symbol));
            *address != 0 && line.is_some_and(|line| line.starts_with(&format!("{address:016x}")))
        };
        is_here && self.kernel_start.as_ref().is_some_and(has_start)
    }
}

fn convert_sound(input: &Input, event: Option<&str>, writer: &mut Writer) -> Result<()> {
    let (file, cut) = input.seekable()?;
    let (data, mut survey) = (PerfData::open(file)?, Survey::default());
    let (file, damage) = data.read(|_, attribute, time, record| {
        survey.take(attribute, time, record);
        Ok(())
    })?;
    let (event, choice) = events::choose(file.event_attributes(), &survey.yields, event)?;
    let varies = event.varies.then(|| {
        format!("each sample counts once, where perf weighs it by its count of {}", event.name)
    });
    let text =
        |text: Option<Option<&str>>| at_most_bytes(text.flatten().unwrap_or_default().into(), 200);
    let command = file.cmdline().ok().flatten().map(|words| {
        let words = words
            .iter()
            .enumerate()
            .map(|(index, word)| if index == 0 { library_name(word) } else { word });
        at_most_bytes(words.collect::<Vec<_>>().join(" "), 2000)
    });
    let start = Nanos(survey.first_time.unwrap_or(1) as i64);
    let stamp = Stamp::new(start, Pid::NONE);
    let architecture = text(file.arch().ok());
    let can_unwind = ["", std::env::consts::ARCH].contains(&&*architecture);
    Recording {
        sampler: "perf".into(),
        event: event.name,
        period: event.period,
        is_cpu_time: event.is_cpu_time,
        kernel: survey.has_kernel_samples,
        target: command.unwrap_or(input.name.clone()),
        host: text(file.hostname().ok()),
        kernel_release: text(file.os_release().ok()),
        architecture,
        boot_id: if survey.is_this_boot(&file) { boot_id().into() } else { String::new() },
        is_imported: true,
        notes: varies.into_iter().collect(),
        ..Recording::default()
    }
    .write(writer, stamp)?;

    let build_ids = file
        .build_ids()
        .unwrap_or_default()
        .into_values()
        .map(|it| (it.path, hex(&it.build_id)))
        .collect();
    let (processes, stack, binaries) =
        (HashMap::default(), Vec::new(), Binaries::new(input.modified()));
    let mut converter =
        Converter { writer, build_ids, processes, last_version: 0, binaries, can_unwind, stack };
    data.read(|_, attribute, time, record| match record {
        EventRecord::Sample(_) if !event.attributes.contains(&attribute) => Ok(()),
        _ => converter.take(Nanos(time as i64).max(start), record),
    })?;
    Loss { samples: survey.lost, ..Loss::default() }.write(writer, stamp)?;
    let damage = damage
        .or(cut.map(|error| error.to_string()))
        .map(|cause| format!("the file is damaged ({cause}); what came before was read"));
    let cut = data
        .is_cut
        .then(|| "the file is cut short, or perf did not finish it; what it has was read".into());
    super::end(choice.into_iter().chain(damage).chain(cut).collect(), writer, stamp)
}

#[derive(Clone, Default)]
struct Process {
    maps: Rc<Maps>,
    version: u32,
}

struct Converter<'a> {
    writer: &'a mut Writer,
    /// By path.
    build_ids: HashMap<Vec<u8>, String>,
    processes: HashMap<i32, Process>,
    last_version: u32,
    binaries: Binaries,
    can_unwind: bool,
    stack: Vec<u64>,
}

impl Converter<'_> {
    fn take(&mut self, time: Nanos, record: EventRecord<'_>) -> Result<()> {
        let stamp = |pid| Stamp::new(time, Pid(pid));
        match record {
            EventRecord::Sample(sample) => self.sample(stamp(sample.pid.unwrap_or(0)), &sample)?,
            EventRecord::Comm(comm) => {
                let name =
                    at_most_bytes(String::from_utf8_lossy(&comm.name.as_slice()).into(), 255);
                if comm.is_execve {
                    self.processes.remove(&comm.pid);
                }
                // Old kernels do not tell an `exec` from a new name.
                if comm.pid == comm.tid {
                    self.processes.entry(comm.pid).or_default();
                    Program { name: name.clone(), exec: comm.is_execve, parent: None }
                        .write(self.writer, stamp(comm.pid))?;
                    self.writer.process(stamp(comm.pid), &name)?;
                } else {
                    Thread { tid: comm.tid, name }.write(self.writer, stamp(comm.pid))?;
                }
            }
            // perf makes these up for processes that were there before, with no time.
            EventRecord::Fork(fork)
                if fork.pid != fork.ppid && fork.pid == fork.tid && fork.timestamp > 0 =>
            {
                let inherited = self.processes.get(&fork.ppid).cloned().unwrap_or_default();
                self.processes.insert(fork.pid, inherited);
                self.writer.fork(stamp(fork.ppid), Pid(fork.pid))?;
            }
            EventRecord::Exit(exit) if exit.pid == exit.tid => self.writer.exit(stamp(exit.pid))?,
            EventRecord::Mmap(map) if map.is_executable && map.cpu_mode == CpuMode::User => {
                self.map(
                    stamp(map.pid),
                    [map.address, map.length, map.page_offset, 0],
                    &map.path.as_slice(),
                    None,
                )?;
            }
            EventRecord::Mmap2(map)
                if map.protection & libc::PROT_EXEC as u32 != 0
                    && map.cpu_mode == CpuMode::User =>
            {
                let (inode, build_id) = match map.file_id {
                    Mmap2FileId::InodeAndVersion(it) => (it.inode, None),
                    Mmap2FileId::BuildId(id) => (0, Some(hex(&id))),
                };
                self.map(
                    stamp(map.pid),
                    [map.address, map.length, map.page_offset, inode],
                    &map.path.as_slice(),
                    build_id,
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    fn map(
        &mut self,
        stamp: Stamp,
        [start, len, offset, inode]: [u64; 4],
        path: &[u8],
        build_id: Option<String>,
    ) -> Result<()> {
        let (addresses, path) = (start..start.saturating_add(len), &path[..path.len().min(4096)]);
        let build_id =
            build_id.or_else(|| self.build_ids.get(path).cloned()).filter(|id| !id.is_empty());
        let binary = self.binaries.find((path.to_vec(), build_id.clone(), inode));
        // An inode alone would let a file that is newer than the recording give names.
        let (inode, local_id) =
            binary.as_ref().map_or((0, None), |binary| (inode, binary.build_id()));
        self.writer.map(
            stamp,
            addresses.clone(),
            offset,
            inode,
            path,
            build_id.as_deref().or(local_id),
        )?;
        self.last_version += 1;
        let process = self.processes.entry(stamp.pid.0).or_default();
        Rc::make_mut(&mut process.maps).insert(Mapping { addresses, offset, module: binary });
        process.version = self.last_version;
        Ok(())
    }

    fn sample(&mut self, stamp: Stamp, sample: &SampleRecord<'_>) -> Result<()> {
        let Self { stack, writer, .. } = self;
        if stamp.pid == Pid(0) && !self.processes.contains_key(&0) {
            Program { name: "[idle]".into(), ..Program::default() }.write(writer, stamp)?;
            writer.process(stamp, "[idle]")?;
        }
        let process = self.processes.entry(stamp.pid.0).or_default();
        stack.clear();
        if let Some(chain) = sample.callchain {
            stack.extend((0..chain.len().min(DEEPEST)).filter_map(|index| chain.get(index)));
        }
        let unwound = self
            .can_unwind
            .then(|| self.binaries.unwind(sample, &process.maps, process.version.max(1)))
            .flatten();
        if stack.is_empty() && (unwound.is_none() || sample.cpu_mode != CpuMode::User) {
            let context = match sample.cpu_mode {
                CpuMode::Kernel => Context::Kernel,
                CpuMode::Hypervisor => Context::Hypervisor,
                CpuMode::GuestKernel | CpuMode::GuestUser => Context::Guest,
                _ => Context::User,
            };
            stack.extend(sample.ip.into_iter().flat_map(|address| [context.marker(), address]));
        }
        if let Some((user, is_whole)) = unwound {
            stack.truncate(
                stack.iter().position(|&it| it == Context::User.marker()).unwrap_or(stack.len()),
            );
            stack.push(Context::User.marker());
            stack.extend_from_slice(user);
            stack.extend((!is_whole).then(|| writer.intern_name(TRUNCATED)).transpose()?);
        }
        let cpu = sample.cpu.and_then(|cpu| cpu.try_into().ok()).unwrap_or(0);
        Ok(writer.sample(stamp.on_cpu(cpu), Tid(sample.tid.unwrap_or(stamp.pid.0)), stack)?)
    }
}
