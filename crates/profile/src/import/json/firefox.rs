//! Imports the Firefox Profiler's processed format, which samply writes too.
//!
//! The format stores each table as one array for each column. Early versions have them in each thread, and later ones share them. samply leaves
//! native frames as addresses, which are resolved here with the local files that have the same build ids.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;
use syscap_capture::totals::NamedFrame;
use syscap_capture::{Input, NodeId, Sink};
use syscap_format::{Pid, Tid};
use syscap_symbols::{BinaryStore, Identity, Symbolizer};

use super::DANGLING;
use crate::import::Options;
use crate::import::named_stacks::NamedStacks;
use crate::model::Metric;

#[derive(Deserialize)]
struct Profile {
    meta: Meta,
    #[serde(default)]
    libs: Vec<Library>,
    shared: Option<Tables>,
    threads: Vec<Thread>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    sample_units: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Library {
    name: Box<str>,
    path: Option<Box<str>>,
    code_id: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tables {
    string_array: Option<Vec<Box<str>>>,
    stack_table: Option<StackTable>,
    frame_table: FrameTable,
    func_table: FunctionTable,
    resource_table: ResourceTable,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    #[serde(default)]
    name: Box<str>,
    process_name: Option<Box<str>>,
    #[serde(default)]
    pid: Value,
    #[serde(default)]
    tid: Value,
    samples: Samples,
    // `flatten` would hold a copy of each table in a far larger form.
    string_array: Option<Vec<Box<str>>>,
    stack_table: Option<StackTable>,
    #[serde(default)]
    frame_table: FrameTable,
    #[serde(default)]
    func_table: FunctionTable,
    #[serde(default)]
    resource_table: ResourceTable,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Samples {
    stack: Vec<Option<u32>>,
    weight: Option<Vec<f64>>,
    weight_type: Option<Box<str>>,
    #[serde(rename = "threadCPUDelta")]
    cpu: Option<Vec<Option<f32>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StackTable {
    frame: Vec<u32>,
    prefix: Option<Vec<Option<u32>>>,
    /// The distance back to the caller's stack, or 0 for none. This replaces `prefix` in later versions.
    prefix_offset: Option<Vec<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FrameTable {
    func: Vec<u32>,
    address: Vec<Option<i64>>,
    line: Vec<Option<u32>>,
    inline_depth: Vec<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FunctionTable {
    name: Vec<u32>,
    /// This is -1 for none.
    resource: Vec<i32>,
    file_name: Vec<Option<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceTable {
    name: Vec<u32>,
    lib: Vec<Option<u32>>,
}

struct Importer<'a> {
    libraries: &'a [Library],
    binaries: BinaryStore,
    symbolizer: Symbolizer,
    stacks: NamedStacks,
}

pub fn import(
    text: &str,
    input: &Input,
    options: &Options<'_>,
    sink: &mut impl Sink,
) -> Result<()> {
    let profile: Profile =
        serde_json::from_str(text).context("it is not a valid profile of the Firefox Profiler")?;
    let mut importer = Importer {
        libraries: &profile.libs,
        binaries: BinaryStore::with_symbol_dirs(options.symbol_dirs.cloned().unwrap_or_default()),
        symbolizer: Symbolizer::default(),
        stacks: NamedStacks::default(),
    };
    let shared = profile.shared.unwrap_or_default();
    let shared_strings = shared.string_array.as_deref().unwrap_or_default();
    let shared_stacks = importer.intern_stacks(&shared, shared_strings)?;
    let cpu_unit = profile.meta.sample_units.as_ref().and_then(|units| units.get("threadCPUDelta"));
    let cpu_factor = match cpu_unit.map(String::as_str) {
        Some("µs") => 1.0,
        Some("ns") => 1e-3,
        _ => 0.0,
    };
    let metrics = [Metric::Cpu, Metric::Wall, Metric::Allocated, Metric::Samples];
    let mut used = [None; 4];
    for (thread, number) in profile.threads.into_iter().zip(1..) {
        let Thread {
            name,
            process_name,
            pid,
            tid,
            samples,
            string_array,
            stack_table,
            frame_table,
            func_table,
            resource_table,
        } = thread;
        let tables = Tables { string_array, stack_table, frame_table, func_table, resource_table };
        let own_stacks = importer
            .intern_stacks(&tables, tables.string_array.as_deref().unwrap_or(shared_strings))?;
        let stacks = if tables.stack_table.is_some() { &own_stacks } else { &shared_stacks };
        let ids = (Pid(id(&pid).unwrap_or(number)), Tid(id(&tid).unwrap_or(number)));
        importer.stacks.name_thread(ids, process_name.as_deref().unwrap_or(&name), &name)?;
        for (index, stack) in samples.stack.iter().enumerate() {
            let stack = stack
                .map_or(Some(&NodeId::ROOT), |stack| stacks.get(stack as usize))
                .context(DANGLING)?;
            let weight = samples
                .weight
                .as_ref()
                .map_or(Some(&1.0), |weights| weights.get(index))
                .context(DANGLING)?;
            let cpu = samples
                .cpu
                .as_ref()
                .and_then(|deltas| *deltas.get(index)?)
                .map_or(0.0, |delta| cpu_factor * f64::from(delta));
            let values = match samples.weight_type.as_deref() {
                Some("tracing-ms") => [cpu, 1e3 * weight, 0.0, 0.0],
                Some("bytes") => [cpu, 0.0, *weight, 0.0],
                _ => [cpu, 0.0, 0.0, *weight],
            };
            for column in (0..values.len()).filter(|&column| values[column] > 0.0) {
                used[column] = Some(metrics[column]);
            }
            importer.stacks.add(ids, *stack, values)?;
        }
    }
    importer.stacks.emit("the Firefox Profiler", input, &used, sink)
}

/// An id is a number, or a string that starts with one.
fn id(value: &Value) -> Option<i32> {
    match value {
        Value::String(text) => text.split('.').next()?.parse().ok(),
        _ => value.as_i64()?.try_into().ok(),
    }
}

impl Importer<'_> {
    fn intern_stacks(&mut self, tables: &Tables, strings: &[Box<str>]) -> Result<Vec<NodeId>> {
        let Some(table) = &tables.stack_table else { return Ok(Vec::new()) };
        ensure!(
            table.prefix.is_some() || table.prefix_offset.is_some(),
            "its version of the format is too new"
        );
        let mut frames = HashMap::default();
        let mut stacks = Vec::<NodeId>::with_capacity(table.frame.len());
        for (index, &frame) in table.frame.iter().enumerate() {
            let caller = match (&table.prefix, &table.prefix_offset) {
                (Some(prefixes), _) => {
                    prefixes.get(index).map(|prefix| prefix.map(|prefix| prefix as usize))
                }
                (None, offsets) => offsets
                    .as_ref()
                    .and_then(|offsets| offsets.get(index))
                    .map(|&offset| (offset > 0).then(|| index.wrapping_sub(offset as usize))),
            };
            let mut stack = *caller
                .context(DANGLING)?
                .map_or(Some(&NodeId::ROOT), |caller| stacks.get(caller))
                .context(DANGLING)?;
            let named = frames
                .entry(frame)
                .or_insert_with(|| self.name_frame(tables, strings, frame as usize));
            for &frame in named.as_ref().context(DANGLING)? {
                stack = self.stacks.call(stack, frame)?;
            }
            stacks.push(stack);
        }
        Ok(stacks)
    }

    /// Returns the frame's function, and then those that are inlined into it.
    fn name_frame(
        &mut self,
        tables: &Tables,
        strings: &[Box<str>],
        index: usize,
    ) -> Option<Vec<NamedFrame>> {
        let Tables { frame_table, func_table, resource_table, .. } = tables;
        let string = |index: &u32| strings.get(*index as usize).map(|text| &**text);
        let function = *frame_table.func.get(index)? as usize;
        let name = string(func_table.name.get(function)?)?;
        let resource =
            func_table.resource.get(function).map_or(usize::MAX, |&resource| resource as usize);
        let library = resource_table
            .lib
            .get(resource)
            .and_then(|&library| self.libraries.get(library? as usize));
        let address =
            frame_table.address.get(index).and_then(|&address| u64::try_from(address?).ok());
        if let Some((library, address)) = library.zip(address).filter(|_| name.starts_with("0x")) {
            return Some(self.resolve(library, address));
        }
        let file = func_table.file_name.get(function).and_then(|file| string(file.as_ref()?));
        let library = resource_table.name.get(resource).and_then(string);
        let line = frame_table.line.get(index).copied().flatten();
        let frame = self.stacks.frame(
            name,
            library.unwrap_or_default(),
            file.unwrap_or_default(),
            line.unwrap_or(0),
        );
        Some(vec![NamedFrame {
            is_inlined: frame_table.inline_depth.get(index).is_some_and(|&depth| depth > 0),
            ..frame
        }])
    }

    /// `address` counts from the library's first segment.
    fn resolve(&mut self, library: &Library, address: u64) -> Vec<NamedFrame> {
        let mut find = || {
            let identity = Identity::BuildId(library.code_id.as_ref()?.to_ascii_lowercase());
            let binary =
                self.binaries.find_recorded(Path::new(library.path.as_deref()?), identity)?;
            let linked = binary.segments().next()?.address.checked_add(address)?;
            let segment = binary
                .segments()
                .find(|segment| linked.wrapping_sub(segment.address) < segment.file_size)?;
            Some(self.symbolizer.resolve(&binary, segment.offset + (linked - segment.address)))
        };
        let symbol = find();
        let frames = symbol.iter().flat_map(|symbol| symbol.frames.iter().rev().enumerate());
        let frames = frames.map(|(depth, frame)| NamedFrame {
            is_inlined: depth > 0,
            ..self.stacks.frame(
                &frame.function,
                &library.name,
                frame.file.as_deref().unwrap_or_default(),
                frame.line,
            )
        });
        let mut frames: Vec<_> = frames.collect();
        if frames.is_empty() {
            let note = "some frames are only addresses, because no local file has their build id and their symbols; pass the binaries' folder to --symbol-dir";
            if self.stacks.notes.is_empty() {
                self.stacks.notes.push(note.into());
            }
            let name =
                format!("{}+{:#x}", library.name, symbol.map_or(address, |symbol| symbol.start));
            frames.push(self.stacks.frame(&name, &library.name, "", 0));
        }
        frames
    }
}
