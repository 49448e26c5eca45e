//! Copies the machine code of one function out of its binary, with its source lines and the names of
//! the functions that it calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use object::{Architecture, Object};
use syscap_base::clock::modified_nanos;
use syscap_capture::code::FunctionCode;
use syscap_capture::symbols::{ModuleId, SymbolInfo};

use crate::binary::Binary;
use crate::disassemble::disassemble;
use crate::symbolizer::Symbolizer;
use crate::{demangle, plt};

/// A larger function is more likely a symbol with a wrong size.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

impl Symbolizer {
    /// Returns the function that contains the file offset `offset`, if its extent is known.
    pub fn function_code(
        &mut self,
        binary: &Arc<Binary>,
        module: ModuleId,
        offset: u64,
    ) -> Option<FunctionCode> {
        let extent = binary.function_extent(offset)?;
        let len = Some(extent.end - extent.start).filter(|&len| len <= MAX_FUNCTION_BYTES)?;
        let address = binary.address_of(extent.start)?;
        let bytes = binary.bytes_at(extent.start, len)?.to_vec();
        let elf = binary.image.elf()?;
        let architecture = match elf.architecture() {
            Architecture::X86_64 => "x86_64",
            Architecture::I386 => "i686",
            Architecture::Aarch64 => "aarch64",
            _ => return None,
        };

        let mut sources = BTreeMap::<u64, SymbolInfo>::new();
        let mut targets = BTreeMap::new();
        let mut slots = None;
        for instruction in disassemble(architecture, &bytes, address)? {
            let offset = extent.start + instruction.address.wrapping_sub(address);
            let symbol = self.resolve(binary, offset);
            if sources.last_key_value().is_none_or(|(_, previous)| *previous != symbol) {
                sources.insert(offset, symbol);
            }
            let is_outside = |target: &u64| target.wrapping_sub(address) >= len;
            let Some(target) = instruction.target.filter(is_outside) else { continue };
            if targets.contains_key(&target) {
                continue;
            }
            let name = match binary.symbol_at(target) {
                Some((start, name)) if start == target => demangle::readable(name),
                Some((start, name)) => {
                    format!("{}+{:#x}", demangle::readable(name), target - start)
                }
                // Code that is built without stubs calls through the global offset table.
                None if ["call", "jmp"].iter().any(|it| instruction.text.starts_with(it)) => {
                    let (named, local) = slots.get_or_insert_with(|| {
                        (plt::slot_targets(&elf), plt::local_slot_targets(&elf))
                    });
                    let local = || Some(binary.symbol_at(*local.get(&target)?)?.1);
                    match named.get(&target).copied().or_else(local) {
                        Some(name) => demangle::readable(name),
                        None => continue,
                    }
                }
                None => continue,
            };
            targets.insert(target, name.into());
        }
        (!binary.has_changed()).then(|| FunctionCode {
            module,
            architecture: architecture.into(),
            offset: extent.start,
            address,
            bytes,
            built_at: binary.metadata().map(modified_nanos),
            sources,
            targets,
        })
    }
}
