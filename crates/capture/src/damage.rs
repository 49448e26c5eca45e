//! The warnings about the parts of a capture that could not be read.

use syscap_format::Reader;

/// The warning for an embedded file that cannot be decoded.
pub fn damaged_file_warning(path: &str) -> String {
    format!("a damaged {path} file was skipped")
}

/// Describes the damage and the skipped capture frames that `reader` met. Call this at the end of the
/// capture.
pub fn damage_warnings<R>(reader: &Reader<R>) -> Vec<String> {
    let damage = reader.damage().map(|damage| format!("{damage}; all before it was read"));
    let skipped = (reader.skipped() > 0)
        .then(|| format!("unknown or malformed capture frames were skipped: {}", reader.skipped()));
    damage.into_iter().chain(skipped).collect()
}
