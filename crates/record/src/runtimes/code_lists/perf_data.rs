//! Reads HotSpot's performance counters, from the file that it maps as `/tmp/hsperfdata_USER/PID`.
//!
//! The file has a header, and then one entry for each counter, in the machine's byte order.

const MAGIC: [u8; 4] = [0xCA, 0xFE, 0xC0, 0xC0];
const MAJOR_VERSION: u8 = 2;

/// Offsets in the header.
const VERSION_AT: usize = 5;
const IS_ACCESSIBLE_AT: usize = 7;
const FIRST_ENTRY_AT: usize = 24;
/// Offsets in an entry, which starts with its length.
const NAME_OFFSET_AT: usize = 4;
const DATA_OFFSET_AT: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum AttachSupport {
    /// The JVM has not finished starting.
    Unknown,
    Enabled,
    Disabled,
}

/// Returns `None` if the file is not in a known format.
pub(super) fn attach_support(file: &[u8]) -> Option<AttachSupport> {
    if *file.get(IS_ACCESSIBLE_AT)? == 0 {
        return Some(AttachSupport::Unknown);
    }
    if !file.starts_with(&MAGIC) || file[VERSION_AT] != MAJOR_VERSION {
        return None;
    }
    Some(match counter(file, b"sun.rt.jvmCapabilities\0")?.first()? {
        b'1' => AttachSupport::Enabled,
        _ => AttachSupport::Disabled,
    })
}

/// The data of the counter `name`.
fn counter<'a>(file: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let number = |bytes: &[u8], at: usize| {
        Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
    };
    let mut rest = file.get(number(file, FIRST_ENTRY_AT)?..)?;
    loop {
        // An entry of length 0, which ends the list, has no offset of a name.
        let (entry, next) = rest.split_at_checked(number(rest, 0)?)?;
        if entry.get(number(entry, NAME_OFFSET_AT)?..)?.starts_with(name) {
            return entry.get(number(entry, DATA_OFFSET_AT)?..);
        }
        rest = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(is_accessible: u8, capabilities: &[u8]) -> Vec<u8> {
        let mut file = [&MAGIC[..], &[1, 2, 0, is_accessible], &[0; 16]].concat();
        file.extend([32u32, 2].map(u32::to_ne_bytes).concat());
        for (name, data) in
            [(&b"other\0"[..], &b"1"[..]), (b"sun.rt.jvmCapabilities\0", capabilities)]
        {
            let data_offset = 20 + name.len() as u32;
            let header = [data_offset + data.len() as u32, 20, 0, 0, data_offset];
            file.extend([&header.map(u32::to_ne_bytes).concat(), name, data].concat());
        }
        file
    }

    #[test]
    fn attach_is_enabled_only_if_a_whole_file_says_so() {
        let enabled = file(1, b"1");
        assert_eq!(attach_support(&enabled), Some(AttachSupport::Enabled));
        assert_eq!(attach_support(&file(1, b"01")), Some(AttachSupport::Disabled));
        assert_eq!(attach_support(&file(0, b"1")), Some(AttachSupport::Unknown));
        assert!((0..enabled.len()).all(|len| attach_support(&enabled[..len]).is_none()));
        assert_eq!(attach_support(&[&enabled[..32], &[0; 64]].concat()), None);
    }
}
