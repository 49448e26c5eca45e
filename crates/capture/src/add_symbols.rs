//! Copies a capture, and adds symbols to the copy.

use std::sync::Arc;

use anyhow::Result;
use syscap_format::{Body, Nanos, Pid, Stamp, Writer};

use crate::code::{self, FunctionCode};
use crate::metadata::Warning;
use crate::symbols::{self, ModuleId, SymbolInfo};
use crate::sysprof_symbols::{self, SymbolRange};
use crate::{EmbeddedFiles, Input, damage_warnings, embed};

/// Each list in `symbol_lists` comes with the number of parts of the capture that follow the part it belongs
/// to. `ranges` must be sorted, and each range must be a single address. Returns warnings about damage
/// in the capture.
pub fn copy_with_symbols<'a>(
    input: &Input,
    damage: Option<String>,
    symbol_lists: impl Iterator<Item = (usize, &'a [(ModuleId, u64, SymbolInfo)])>,
    mut ranges: Vec<SymbolRange>,
    functions: &[Arc<FunctionCode>],
    writer: &mut Writer,
) -> Result<Vec<String>> {
    let (mut reader, _) = input.rewindable_reader()?;
    let (mut files, mut old, big_endian) =
        (EmbeddedFiles::default(), Vec::new(), reader.header().big_endian);
    writer.append_with(&mut reader, |frame| match frame.body {
        Body::FileChunk { path, is_last, data, .. }
            if sysprof_symbols::is_file(&path.to_string_lossy()) =>
        {
            let whole = files.add(&path.to_string_lossy(), is_last, data).into_iter().flatten();
            old.extend(whole.flat_map(|bytes| sysprof_symbols::decode(&bytes, big_endian)));
            false
        }
        _ => true,
    })?;
    // The copy has renumbered the words that stand for script frames and markers.
    let is_code = |range: &SymbolRange| syscap_rt::event::is_code(range.first);
    for range in ranges.iter_mut().filter(|range| !is_code(range)) {
        range.first = writer.intern_name(&*range.name)?;
        range.last = range.first;
    }
    ranges.sort_unstable();
    old.retain(|old| {
        let next =
            ranges.get(ranges.partition_point(|new| (new.pid, new.first) < (old.pid, old.first)));
        is_code(old) && next.is_none_or(|new| new.pid != old.pid || new.first > old.last)
    });
    ranges.extend(old);

    let stamp = Stamp::new(Nanos(0), Pid::NONE);
    let notes: Vec<String> = damage.into_iter().chain(damage_warnings(&reader)).collect();
    for text in &notes {
        Warning { text: text.clone() }.write(writer, stamp)?;
    }
    for (parts_back, entries) in symbol_lists {
        let bytes = symbols::encode(
            entries.iter().map(|(module, offset, symbol)| (module, *offset, symbol)),
            parts_back,
        )?;
        embed(writer, stamp, symbols::FILE, &bytes)?;
    }
    if !functions.is_empty() {
        embed(writer, stamp, code::FILE, &code::encode(functions)?)?;
    }
    embed(writer, stamp, sysprof_symbols::FILE, &sysprof_symbols::encode(ranges))?;
    writer.flush()?;
    Ok(notes)
}
