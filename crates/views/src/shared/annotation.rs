//! Gathers the source and the instructions of a function, without any costs.
//!
//! Instructions are always those that ran. Source text is read from this machine, so each file comes
//! with a warning if it may differ from what was compiled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use syscap_capture::code::FunctionCode;
use syscap_capture::symbols::SourceFrame;
use syscap_profile::{
    CodeAddress, CodeFinder, FunctionId, FunctionKind, LocationId, MissingCode, Process, Profile,
};
use syscap_symbols::disassemble::disassemble;

use super::source_extent::function_lines;
use super::sources::SourceFiles;

/// The limit on the functions whose instructions are listed for one that was inlined into them.
const MAX_LISTINGS: usize = 20;
/// Lines that lie further apart than this are shown separately.
const MAX_LINE_GAP: u32 = 200;

pub struct Annotation {
    pub sources: Vec<SourceBlock>,
    pub listings: Vec<Listing>,
    /// Sentences that say what is missing, and why.
    pub notes: Vec<String>,
}

/// Consecutive lines of one file.
pub struct SourceBlock {
    pub file: Arc<str>,
    /// The number and the text of each line. If the file cannot be read, these are only the lines that
    /// have code, without text.
    pub lines: Vec<(u32, Option<String>)>,
    /// Why the text is missing, or may differ from what ran.
    pub warning: Option<&'static str>,
}

/// The instructions of the annotated function within one function of a binary.
pub struct Listing {
    /// The name of the function in the binary, which differs if the annotated one was inlined.
    pub function: Arc<str>,
    pub instructions: Vec<Instruction>,
}

pub struct Instruction {
    /// The instruction's first byte. The locations in it have an address within `len` bytes of that.
    pub start: CodeAddress,
    pub len: u64,
    /// The link-time address, which `objdump` shows too.
    pub address: u64,
    pub text: String,
    /// The name of the function or the line to which the instruction branches.
    pub target: Option<String>,
    /// The annotated function, followed by the functions that are inlined into it here.
    pub frames: Vec<SourceFrame>,
}

/// Annotates any number of one profile's functions.
pub struct Annotator<'a> {
    profile: &'a Profile,
    finder: CodeFinder<'a>,
    /// For each function, its locations, and the addresses of the native frames that it is part of.
    places: HashMap<FunctionId, (BTreeSet<LocationId>, BTreeSet<CodeAddress>)>,
}

impl<'a> Annotator<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let Profile { code, stacks, .. } = profile;
        let mut places = HashMap::<_, (BTreeSet<_>, BTreeSet<_>)>::default();
        let mut is_visited = foldhash::HashSet::default();
        for (node, _, id) in stacks.iter().filter(|&(_, _, id)| is_visited.insert(id)) {
            places.entry(code.location(id).function).or_default().0.insert(id);
            let Some(address) = code.location(id).address else { continue };
            for (_, frame) in stacks.ancestry(node) {
                let location = code.location(frame);
                places.entry(location.function).or_default().1.insert(address);
                if !location.is_inlined {
                    break;
                }
            }
        }
        Self { profile, finder: CodeFinder::new(profile), places }
    }

    /// `cost_at` gives the cost of an address. If the function has too many copies, the cheapest are left out.
    pub fn annotate(&mut self, id: FunctionId, cost_at: impl Fn(CodeAddress) -> u64) -> Annotation {
        let code = &self.profile.code;
        let function = code.function(id);
        let (locations, addresses) = self.places.get(&id).cloned().unwrap_or_default();
        let mut addresses: Vec<_> = addresses.into_iter().collect();
        addresses.sort_by_key(|&address| std::cmp::Reverse(cost_at(address)));

        let mut notes = Vec::new();
        let mut copies = Vec::<(CodeAddress, Arc<FunctionCode>)>::new();
        for address in addresses {
            let is_listed = |(listed, code): &(CodeAddress, Arc<FunctionCode>)| {
                listed.module == address.module && code.contains(address.offset)
            };
            if copies.iter().any(is_listed) {
                continue;
            }
            if copies.len() == MAX_LISTINGS {
                notes.push(format!(
                    "Only the {MAX_LISTINGS} hottest copies of the function are listed."
                ));
                break;
            }
            match self.finder.find(address) {
                Ok(code) => copies.push((address, code)),
                Err(cause) => {
                    let note = explain_missing(cause, &code.module(address.module).path);
                    notes.extend((!notes.contains(&note)).then_some(note));
                }
            }
        }
        if function.kind() == FunctionKind::Kernel {
            notes.push("The kernel's instructions and source are not recorded.".into());
        }
        let listings: Vec<_> = copies
            .iter()
            .filter_map(|(address, code)| list(&function.name, *address, code))
            .collect();

        let mut lines = BTreeMap::<Arc<str>, BTreeSet<u32>>::new();
        let sampled = locations.iter().map(|&id| code.location(id)).map(|it| (&it.file, it.line));
        let instructions = listings.iter().flat_map(|listing| &listing.instructions);
        let compiled =
            instructions.filter_map(|it| it.frames.first()).map(|it| (&it.file, it.line));
        for (file, line) in sampled.chain(compiled) {
            if let Some(file) = file.as_ref().filter(|_| line > 0) {
                lines.entry(file.clone()).or_default().insert(line);
            }
        }
        match function.kind() {
            _ if !lines.is_empty() => {}
            FunctionKind::Native
                if locations.iter().all(|&id| code.location(id).address.is_none()) =>
            {
                notes.push("syscap imported only the name of this function.".into())
            }
            FunctionKind::Native => notes.push(format!(
                "{} has no line table for this function; build it with -g to see its source.",
                function.library
            )),
            FunctionKind::Script => {
                notes.push("The runtime reports no lines for this function.".into())
            }
            FunctionKind::Kernel | FunctionKind::Marker => {}
        }
        let was_running = |process: &Process| process.is_confirmed && process.start.is_none();
        if function.is_script && !lines.is_empty() && self.profile.processes.iter().any(was_running)
        {
            notes.push(
                "The script was loaded before this capture begins. If its file was edited in between, \
                 the text differs from what ran.".into(),
            );
        }
        let built_at = copies.iter().filter_map(|(_, code)| code.built_at).min();
        Annotation {
            sources: self.source_blocks(&function.name, &lines, built_at),
            listings,
            notes,
        }
    }

    fn source_blocks(
        &self,
        name: &str,
        lines: &BTreeMap<Arc<str>, BTreeSet<u32>>,
        built_at: Option<i64>,
    ) -> Vec<SourceBlock> {
        let info = &self.profile.info;
        let files = SourceFiles::read(info, lines.keys().map(|path| &**path));
        let read_at = built_at.or(info.start_unix_nanos());
        let mut blocks = Vec::new();
        for (path, known) in lines {
            let Some(file) = files.file(path) else {
                let lines = known.iter().map(|&number| (number, None)).collect();
                let warning = Some("syscap could not read this file.");
                blocks.push(SourceBlock { file: path.clone(), lines, warning });
                continue;
            };
            let warning = read_at.filter(|&time| file.modified_at > time).map(|_| match built_at {
                Some(_) => "This file was written after the program was built, so its text may differ from what ran.",
                None => "This file was written after the recording began, so its text may differ from what ran.",
            });
            let known: Vec<u32> = known.iter().copied().collect();
            for run in known.chunk_by(|a, b| b - a <= MAX_LINE_GAP) {
                let extent = function_lines(&file.lines, name, run[0]..=run[run.len() - 1]);
                let text = |number: u32| (number, file.lines.get(number as usize - 1).cloned());
                blocks.push(SourceBlock {
                    file: path.clone(),
                    lines: extent.map(text).collect(),
                    warning,
                });
            }
        }
        blocks
    }
}

fn explain_missing(cause: MissingCode, path: &str) -> String {
    match cause {
        MissingCode::NoFile => format!(
            "Instructions are missing, because the capture does not embed them, and {path} is gone or \
             is another build; give the recorded build with --symbol-dir."
        ),
        MissingCode::NoExtent => format!(
            "Instructions are missing, because {path} does not say where the function ends, or is for \
             an unsupported architecture."
        ),
        MissingCode::Ambiguous => format!(
            "Instructions are missing, because the merged captures ran different builds of {path}; \
             annotate one capture at a time."
        ),
    }
}

/// Lists the instructions of `code` that belong to the function `name`.
fn list(name: &str, inside: CodeAddress, code: &FunctionCode) -> Option<Listing> {
    // The profile's name may have a remark after it, such as the file that tells it from a namesake.
    let is_annotated = |frame: &SourceFrame| {
        name.strip_prefix(&*frame.function)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(" ("))
    };
    let offset_of = |address: u64| code.offset.wrapping_add(address.wrapping_sub(code.address));
    let sampled = code.frames_at(inside.offset);
    // The capture may have better symbols than the code had, so that no name matches.
    let is_whole = !sampled.iter().any(is_annotated);
    let frames_at = |address: u64| {
        let frames = code.frames_at(offset_of(address));
        let depth = frames.iter().rposition(is_annotated).map(|depth| depth + 1);
        depth.or(is_whole.then_some(frames.len())).map(|depth| &frames[..depth])
    };
    let mut instructions = Vec::new();
    for decoded in disassemble(&code.architecture, &code.bytes, code.address)? {
        let Some(frames) = frames_at(decoded.address) else { continue };
        let target = decoded.target.and_then(|target| {
            if !code.contains(offset_of(target)) {
                return code.targets.get(&target).map(|name| name.to_string());
            }
            let line = frames_at(target).and_then(<[_]>::last).map_or(0, |frame| frame.line);
            Some(match (target.wrapping_sub(code.address), line) {
                (0, _) => sampled.last().map_or(name, |frame| &frame.function).into(),
                (distance, 0) => format!("+{distance:#x}"),
                (_, line) => format!("line {line}"),
            })
        });
        instructions.push(Instruction {
            start: CodeAddress { offset: offset_of(decoded.address), ..inside },
            len: decoded.len,
            address: decoded.address,
            text: decoded.text,
            target,
            frames: frames.iter().rev().cloned().collect(),
        });
    }
    let function = sampled.last().map_or_else(|| name.into(), |frame| frame.function.clone());
    Some(Listing { function, instructions })
}
