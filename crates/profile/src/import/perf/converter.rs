//! The second pass over a `perf.data` file, which turns its records into events.
//!
//! Stack copies are unwound on the way, with those binaries on this machine that are the recorded ones.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::{
    CommOrExecRecord, CpuMode, EventRecord, Mmap2FileId, SampleRecord,
};
use syscap_base::text::{file_name, truncate_bytes};
use syscap_capture::metadata::{Program, ThreadName};
use syscap_capture::{Event, MappedCode, Sink, emit_metadata};
use syscap_format::{Context, Nanos, Pid, Stamp, Tid};
use syscap_rt::unwind::{End, Registers, Walk};
use syscap_symbols::address_map::{Change, Mapping};
use syscap_symbols::jit::JitCode;
use syscap_symbols::{
    Binary, BinaryStore, Identity, ProcessCode, ProcessTable, StackCopy, StackWalker,
};

use crate::import::{Options, common};

/// The limit on a call chain, and on an unwound stack, so that both together fit a capture frame.
const MAX_STACK_DEPTH: usize = 4000;
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4096;
const IDLE_PID: Pid = Pid(0);
const IDLE_NAME: &str = "[idle]";

pub struct Converter<'a, S> {
    sink: &'a mut S,
    /// The build ids that the file lists, by path.
    build_ids: HashMap<Vec<u8>, String>,
    /// When the file was written, in seconds since 1970.
    recorded_at: i64,
    binaries: BinaryStore,
    accepts_unverified: bool,
    /// The files that have no build id in the recording, and of which this machine has a possible copy.
    unverified: BTreeSet<String>,
    /// The JIT code of each process, once its perf map has been looked for.
    processes: ProcessTable<Option<Arc<Binary>>, Option<JitCode>>,
    /// The walker, or `None` if the file is from another architecture.
    walker: Option<StackWalker>,
    /// The stack that is being converted.
    words: Vec<u64>,
}

impl<'a, S: Sink> Converter<'a, S> {
    pub fn new(
        sink: &'a mut S,
        file: &PerfFile,
        recorded_at: Option<i64>,
        can_unwind: bool,
        options: &Options<'_>,
    ) -> Self {
        let listed = file.build_ids().unwrap_or_default().into_values();
        Self {
            sink,
            build_ids: listed.map(|binary| (binary.path, hex::encode(&binary.build_id))).collect(),
            recorded_at: recorded_at.unwrap_or(i64::MAX),
            binaries: BinaryStore::with_perf_cache(
                options.symbol_dirs.cloned().unwrap_or_default(),
            ),
            accepts_unverified: options.accepts_unverified,
            unverified: BTreeSet::new(),
            processes: ProcessTable::default(),
            walker: can_unwind.then(|| StackWalker::new(MAX_STACK_DEPTH)),
            words: Vec::new(),
        }
    }

    /// Returns a warning about the files that could not be proven to be the recorded ones.
    pub fn finish(self) -> Option<String> {
        let names =
            self.unverified.into_iter().take(3).reduce(|names, name| names + ", " + &name)?;
        Some(if self.accepts_unverified {
            format!(
                "perf stored no build id for {names}, so the names there are wrong if the file differs from the one that ran"
            )
        } else {
            format!(
                "perf stored no build id for {names}, so syscap cannot tell that the local file is the one that ran; --accept-unverified uses it anyway"
            )
        })
    }

    pub fn convert(&mut self, time: Nanos, record: EventRecord<'_>) -> Result<()> {
        let stamp = |pid| Stamp::new(time, Pid(pid));
        match record {
            EventRecord::Sample(sample) => {
                self.convert_sample(stamp(sample.pid.unwrap_or(0)), &sample)
            }
            EventRecord::Comm(comm) => self.convert_comm(stamp(comm.pid), &comm),
            // For processes that already ran, perf makes up forks that have no time.
            EventRecord::Fork(fork)
                if fork.pid != fork.ppid && fork.pid == fork.tid && fork.timestamp > 0 =>
            {
                let child = Pid(fork.pid);
                self.processes.fork(Pid(fork.ppid), child, None);
                self.sink.emit(stamp(fork.ppid), Event::Fork { child })
            }
            EventRecord::Exit(exit) if exit.pid == exit.tid => {
                self.sink.emit(stamp(exit.pid), Event::Exit)
            }
            EventRecord::Mmap(map) if map.is_executable && map.cpu_mode == CpuMode::User => {
                let code = MappedCode {
                    addresses: map.address..map.address.saturating_add(map.length),
                    offset: map.page_offset,
                    inode: 0,
                    path: &map.path.as_slice(),
                    build_id: None,
                };
                self.convert_mapping(stamp(map.pid), code)
            }
            EventRecord::Mmap2(map)
                if map.protection & libc::PROT_EXEC as u32 != 0
                    && map.cpu_mode == CpuMode::User =>
            {
                let (inode, build_id) = match map.file_id {
                    Mmap2FileId::InodeAndVersion(file) => (file.inode, None),
                    Mmap2FileId::BuildId(id) => (0, Some(hex::encode(&id))),
                };
                let code = MappedCode {
                    addresses: map.address..map.address.saturating_add(map.length),
                    offset: map.page_offset,
                    inode,
                    path: &map.path.as_slice(),
                    build_id: build_id.as_deref(),
                };
                self.convert_mapping(stamp(map.pid), code)
            }
            _ => Ok(()),
        }
    }

    fn convert_comm(&mut self, stamp: Stamp, comm: &CommOrExecRecord<'_>) -> Result<()> {
        let name =
            truncate_bytes(String::from_utf8_lossy(&comm.name.as_slice()).into(), MAX_NAME_BYTES);
        if comm.is_execve {
            self.processes.remove(stamp.pid);
        }
        if comm.pid != comm.tid {
            return emit_metadata(
                self.sink,
                stamp,
                ThreadName { is_renamed: false, tid: comm.tid, name },
            );
        }
        // Old kernels do not flag an `exec`, so any new name of a main thread counts as a new program.
        self.processes.get_or_insert_with(stamp.pid, || None);
        let program = Program { name: name.clone(), exec: comm.is_execve, parent: None };
        common::emit_program(self.sink, stamp, program, &name)
    }

    fn convert_mapping(&mut self, stamp: Stamp, code: MappedCode<'_>) -> Result<()> {
        let path = &code.path[..code.path.len().min(MAX_PATH_BYTES)];
        let listed_id = || self.build_ids.get(path).map(String::as_str);
        let build_id = code.build_id.or_else(listed_id).filter(|id| !id.is_empty());
        let identity = match build_id {
            Some(id) => Identity::BuildId(id.to_owned()),
            None => Identity::Inode {
                inode: code.inode,
                recorded_at_nanos: self.recorded_at.saturating_add(1).saturating_mul(1_000_000_000),
            },
        };
        let recorded_path = Path::new(OsStr::from_bytes(path));
        let mut binary = self.binaries.find_recorded(recorded_path, identity);
        // The capture is dated now, so with an inode its reader would accept a file that is newer than the
        // recording.
        let mut inode = if binary.is_some() { code.inode } else { 0 };
        if binary.is_none()
            && build_id.is_none()
            && let Some(copy) = self.binaries.find_recorded(recorded_path, Identity::Name)
            && let Some(file) = copy.metadata()
        {
            self.unverified.insert(file_name(&String::from_utf8_lossy(path)).into());
            if self.accepts_unverified {
                inode = file.ino();
                binary = Some(copy);
            }
        }

        let emitted = MappedCode {
            addresses: code.addresses.clone(),
            offset: code.offset,
            inode,
            path,
            build_id: build_id.or(binary.as_deref().and_then(Binary::build_id)),
        };
        self.sink.emit(stamp, Event::Map(emitted))?;

        self.processes.get_or_insert_with(stamp.pid, || None);
        let mapping = Mapping { addresses: code.addresses, offset: code.offset, module: binary };
        // The walker may have cached that these addresses are unmapped.
        if self.processes.map(stamp.pid, mapping) == Change::Added {
            self.processes.invalidate(stamp.pid);
        }
        Ok(())
    }

    fn convert_sample(&mut self, stamp: Stamp, sample: &SampleRecord<'_>) -> Result<()> {
        if stamp.pid == IDLE_PID && self.processes.get(IDLE_PID).is_none() {
            let program = Program { name: IDLE_NAME.into(), ..Program::default() };
            common::emit_program(self.sink, stamp, program, IDLE_NAME)?;
        }
        let process = self.processes.get_or_insert_with(stamp.pid, || None);
        let unwound = self.walker.as_mut().and_then(|walker| {
            let walk = unwind(walker, sample, &ProcessCode::new(process, process.data.as_ref()))?;
            Some((walker.addresses(&walk), walk.end))
        });

        let words = &mut self.words;
        words.clear();
        if let Some(chain) = sample.callchain {
            words
                .extend((0..chain.len().min(MAX_STACK_DEPTH)).filter_map(|index| chain.get(index)));
        }
        if words.is_empty()
            && let Some(address) = sample.ip
        {
            words.extend([context_of(sample.cpu_mode).marker(), address]);
        }
        let mut is_truncated = false;
        if let Some((addresses, end)) = unwound {
            // The unwound stack replaces whatever user frames the sample had.
            let user_marker = Context::User.marker();
            if let Some(index) = words.iter().position(|&word| word == user_marker) {
                words.truncate(index);
            }
            words.push(user_marker);
            words.extend_from_slice(addresses);
            is_truncated = end != End::Root;
        }
        let cpu = sample.cpu.and_then(|cpu| cpu.try_into().ok()).unwrap_or(0);
        let tid = sample.tid.map_or(stamp.pid.into(), Tid);
        let (maps, jit) = process.maps_and_data();
        let jit_frame = |address| {
            maps.find(address).filter(|mapping| mapping.module.is_none())?;
            let jit = jit.get_or_insert_with(|| JitCode::from_perf_map(stamp.pid));
            Some(jit.functions.find(address)?.module.frame.clone())
        };
        common::emit_sample_with(self.sink, stamp.on_cpu(cpu), tid, words, is_truncated, jit_frame)
    }
}

/// Returns `None` if the sample lacks the registers or the copy of the stack.
fn unwind(
    walker: &mut StackWalker,
    sample: &SampleRecord<'_>,
    code: &ProcessCode<'_, Option<Arc<Binary>>>,
) -> Option<Walk> {
    let sampled_registers = sample.user_regs.as_ref()?;
    let (stack, used_bytes) = sample.user_stack?;
    let mut registers = Registers::default();
    let perf_numbers = (0..64).filter(|number| Registers::PERF_REGS_MASK >> number & 1 != 0);
    for (perf_number, dwarf_number) in perf_numbers.zip(Registers::PERF_TO_DWARF) {
        registers.0[dwarf_number] = sampled_registers.get(perf_number)?;
    }
    let stack = stack.as_slice();
    let copy = StackCopy { start: registers.sp(), bytes: stack.get(..used_bytes as usize)? };
    Some(walker.walk(registers, code, &copy))
}

fn context_of(mode: CpuMode) -> Context {
    match mode {
        CpuMode::Kernel => Context::Kernel,
        CpuMode::Hypervisor => Context::Hypervisor,
        CpuMode::GuestKernel | CpuMode::GuestUser => Context::Guest,
        _ => Context::User,
    }
}
