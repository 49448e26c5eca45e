//! Gives distinct names to different functions that have the same one, such as two `static` functions in C.
//!
//! Each frame has a number for its function's definition. Where the compiler wrote no place for a definition,
//! that number differs between compilation units. So definitions count as one if their lines overlap.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use syscap_capture::symbols::SourceFrame;

use crate::model::paths::distinct_suffixes;

/// The file of a definition, and the first and last line that frames have in it.
type Extent = (Arc<str>, u32, u32);

/// Appends the file, and if necessary a line, to the names that several functions among `frames` share.
pub fn distinguish(mut frames: Vec<&mut SourceFrame>) {
    frames.retain(|frame| frame.definition != 0);
    let mut extents = HashMap::<Arc<str>, BTreeMap<u32, Extent>>::default();
    for SourceFrame { function, file, line, definition } in frames.iter().map(|frame| &**frame) {
        let Some(file) = file.as_ref().filter(|_| *line > 0) else { continue };
        let extent = extents.entry(function.clone()).or_default().entry(*definition);
        let (known_file, first, last) = extent.or_insert((file.clone(), *line, *line));
        if file < known_file {
            (*known_file, *first, *last) = (file.clone(), *line, *line);
        } else if file == known_file {
            *first = (*first).min(*line);
            *last = (*last).max(*line);
        }
    }
    let names: HashMap<_, _> =
        extents.iter().map(|(name, extents)| (name, names_for(name, extents))).collect();
    for frame in frames {
        if let Some(name) =
            names.get(&frame.function).and_then(|names| names.get(&frame.definition))
        {
            frame.function = name.clone();
        }
    }
}

/// The new name for each definition. The result is empty if they are all one function.
fn names_for(name: &str, extents: &BTreeMap<u32, Extent>) -> BTreeMap<u32, Arc<str>> {
    let mut sorted: Vec<_> =
        extents.iter().map(|(definition, extent)| (extent, *definition)).collect();
    sorted.sort_unstable();
    let mut functions = Vec::<(Extent, Vec<u32>)>::new();
    for (extent @ (file, first, last), definition) in sorted {
        match functions.last_mut() {
            Some(((known_file, _, end), definitions)) if known_file == file && *first <= *end => {
                *end = (*end).max(*last);
                definitions.push(definition);
            }
            _ => functions.push((extent.clone(), vec![definition])),
        }
    }
    let mut names = BTreeMap::new();
    if functions.len() > 1 {
        let suffixes = distinct_suffixes(functions.iter().map(|((file, ..), _)| &**file));
        for in_file in functions.chunk_by(|a, b| a.0.0 == b.0.0) {
            for ((file, first, _), definitions) in in_file {
                let line = if in_file.len() > 1 { format!(":{first}") } else { String::new() };
                let name: Arc<str> = format!("{name} ({}{line})", suffixes[&**file]).into();
                names.extend(definitions.iter().map(|&definition| (definition, name.clone())));
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_different_functions_get_longer_names() {
        let cases = [
            ("run", "/src/a.rs", 10, 1, "run (a.rs:10)"),
            ("run", "/src/a.rs", 14, 1, "run (a.rs:10)"),
            ("run", "/src/a.rs", 12, 2, "run (a.rs:10)"),
            ("run", "/src/a.rs", 30, 3, "run (a.rs:30)"),
            ("run", "/src/b.rs", 30, 4, "run (b.rs)"),
            ("next", "/src/a.rs", 50, 5, "next"),
            ("next", "/src/a.rs", 50, 6, "next"),
        ];
        let mut frames = cases.map(|(name, file, line, definition, _)| SourceFrame {
            file: Some(file.into()),
            line,
            definition,
            ..SourceFrame::named(name)
        });
        distinguish(frames.iter_mut().collect());
        assert_eq!(frames.map(|frame| frame.function.to_string()), cases.map(|case| case.4));
    }
}
