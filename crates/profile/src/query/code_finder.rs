//! Finds the machine code that ran at an address: in the capture, or else in a file that is provably
//! the recorded one.

use std::collections::BTreeMap;
use std::sync::Arc;

use syscap_capture::code::{self, FunctionCode};

use crate::local_files::LocalFiles;
use crate::model::{CodeAddress, Profile};

/// The reason why code cannot be shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MissingCode {
    /// The capture does not embed the code, and the file is gone or is another build.
    NoFile,
    /// The file has neither a sized symbol nor an unwind entry there, or is of another architecture.
    NoExtent,
    /// Merged captures have different code for a file that has no build id.
    Ambiguous,
}

pub struct CodeFinder<'a> {
    profile: &'a Profile,
    local: LocalFiles,
    found: Vec<Arc<FunctionCode>>,
}

impl<'a> CodeFinder<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let local = LocalFiles::new(&profile.symbol_dirs, &profile.info);
        Self { profile, local, found: profile.code.embedded.clone() }
    }

    /// Returns the function that contains `address`.
    pub fn find(&mut self, address: CodeAddress) -> Result<Arc<FunctionCode>, MissingCode> {
        let module = self.profile.code.module(address.module);
        let mut known = self
            .found
            .iter()
            .filter(|code| code.contains(address.offset) && code.module == module.id);
        if let Some(code) = known.next() {
            let is_certain = known.all(|other| other.bytes == code.bytes);
            return if is_certain { Ok(code.clone()) } else { Err(MissingCode::Ambiguous) };
        }
        self.local.binary(&module.id, &module.path).ok_or(MissingCode::NoFile)?;
        let code = self.local.code(&module.id, &module.path, address.offset);
        let code = Arc::new(code.ok_or(MissingCode::NoExtent)?);
        self.found.push(code.clone());
        Ok(code)
    }

    /// The code that a copy of the capture should embed, if the capture has none yet.
    pub fn code_to_embed(mut self) -> Vec<Arc<FunctionCode>> {
        let profile = self.profile;
        if !self.found.is_empty() {
            return Vec::new();
        }
        let mut by_address = BTreeMap::<CodeAddress, u64>::new();
        for sample in &profile.samples {
            if let Some((_, leaf)) = profile.stacks.get(sample.stack)
                && let Some(address) = profile.code.location(leaf).address
            {
                *by_address.entry(address).or_default() += u64::from(sample.count);
            }
        }
        let total = by_address.values().sum();
        let mut by_function = BTreeMap::<(CodeAddress, usize), u64>::new();
        for (address, samples) in by_address {
            let module = profile.code.module(address.module);
            let binary = self.local.binary(&module.id, &module.path);
            if let Some(extent) = binary.and_then(|binary| binary.function_extent(address.offset)) {
                let start = CodeAddress { offset: extent.start, ..address };
                *by_function.entry((start, (extent.end - extent.start) as usize)).or_default() +=
                    samples;
            }
        }
        let candidates =
            by_function.into_iter().map(|((start, len), samples)| (samples, len, start));
        let chosen = code::choose(candidates.collect(), total);
        chosen.into_iter().filter_map(|start| self.find(start).ok()).collect()
    }
}
