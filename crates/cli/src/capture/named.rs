//! Copies a capture, with more names in it.

use anyhow::Result;
use syscap_format::{Body, Nanos, Pid, Stamp, Writer};

use super::extension::Warning;
use super::names::{self, ModuleId};
use super::sysprof_symbols::{self, Range};
use super::{EmbeddedFiles, Input, embed, warnings};
use crate::symbols::Site;

/// Each of `sites` comes with the number of parts that follow its own. `ranges` are sorted, and each
/// is one address. Returns what was wrong with the capture.
pub fn copy_with_names<'a>(
    input: &Input,
    damage: Option<String>,
    sites: impl Iterator<Item = (usize, &'a [(ModuleId, u64, Site)])>,
    mut ranges: Vec<Range>,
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
    // Copying has renumbered the addresses that a jitmap names.
    let is_code = |range: &Range| syscap_rt::event::is_code(range.first);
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
    let notes: Vec<String> = damage.into_iter().chain(warnings(&reader)).collect();
    notes.iter().try_for_each(|text| Warning { text: text.clone() }.write(writer, stamp))?;
    for (parts_back, sites) in sites {
        let bytes = names::encode(
            sites.iter().map(|(module, offset, site)| (module, *offset, site)),
            parts_back,
        )?;
        embed(writer, stamp, names::FILE, &bytes)?;
    }
    embed(writer, stamp, sysprof_symbols::FILE, &sysprof_symbols::encode(ranges))?;
    writer.flush()?;
    Ok(notes)
}
