//! Gives each script function a name that it shares only with its counterpart on the other side.
//!
//! The two sides may have run in different checkouts, so files are paired by the ends of their paths.
//! A function in a file without a counterpart, such as a renamed script, is matched by its name if that
//! leaves only one candidate.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::model::{Function, paths};
use crate::query::Selection;

/// The names of one side's script functions, by their own name and file.
pub type ScriptNames<'a> = HashMap<(&'a str, &'a str), Arc<str>>;

pub fn script_names<'a>(selections: [&Selection<'a>; 2]) -> [ScriptNames<'a>; 2] {
    if !selections.iter().any(|selection| selection.profile.code.has_scripts()) {
        return Default::default();
    }
    let functions = selections.map(|selection| {
        let functions = selection.profile.code.functions();
        functions.filter_map(name_and_file).collect::<Vec<_>>()
    });
    let shared_files = shared_files(&functions);

    let mut files_by_name = HashMap::<&str, HashSet<&str>>::default();
    for (&(name, _), &file) in shared_files.iter().flatten() {
        files_by_name.entry(name).or_default().insert(file);
    }
    let suffixes = paths::distinct_suffixes(files_by_name.values().flatten().copied());
    let native_namesakes: HashSet<&str> =
        selections.into_iter().flat_map(native_namesakes).collect();
    shared_files.map(|files| {
        let names = files.into_iter().map(|((name, own_file), file)| {
            let is_unique = files_by_name[name].len() == 1 && !native_namesakes.contains(name);
            let label =
                if is_unique { name.into() } else { format!("{name} ({})", suffixes[file]) };
            ((name, own_file), label.into())
        });
        names.collect()
    })
}

pub fn name_and_file(function: &Function) -> Option<(&str, &str)> {
    Some((&function.name, function.script_file.as_deref()?))
}

/// The names that the selection shows both for a script function and for a native one.
fn native_namesakes<'a>(selection: &Selection<'a>) -> Vec<&'a str> {
    let code = &selection.profile.code;
    let function_of = |location| code.location(location).function;
    let self_values = selection.self_values();
    let shown = selection.stacks.sums_by(&self_values, function_of);
    let (scripts, natives): (Vec<_>, Vec<_>) =
        shown.map(|(id, _)| code.function(id)).partition(|function| function.is_script);
    let scripts: HashSet<&str> = scripts.iter().map(|function| &*function.name).collect();
    natives.iter().map(|function| &*function.name).filter(|name| scripts.contains(name)).collect()
}

/// Maps each function to the path that its file has on the side after, or else to its own path.
fn shared_files<'a>(
    functions: &[Vec<(&'a str, &'a str)>; 2],
) -> [HashMap<(&'a str, &'a str), &'a str>; 2] {
    let mut unpaired: [HashSet<&str>; 2] =
        functions.each_ref().map(|side| side.iter().map(|&(_, file)| file).collect());
    let file_pairs = pair_files(&mut unpaired);
    let leftovers = [0, 1].map(|side| {
        let unpaired = &unpaired[side];
        functions[side].iter().copied().filter(move |(_, file)| unpaired.contains(file))
    });
    let function_pairs = unique_pairs(leftovers, |(name, _)| name);

    let mut before = HashMap::default();
    for &(name, file) in &functions[0] {
        before.insert((name, file), file_pairs.get(file).copied().unwrap_or(file));
    }
    before.extend(function_pairs.into_iter().map(|(function, (_, file))| (function, file)));
    [before, functions[1].iter().map(|&(name, file)| ((name, file), file)).collect()]
}

/// Removes the files that have a counterpart from `files`, and maps the paths before to those after.
/// The files whose paths have the most final components in common are paired first.
fn pair_files<'a>(files: &mut [HashSet<&'a str>; 2]) -> HashMap<&'a str, &'a str> {
    let depth = files.iter().flatten().map(|file| file.split('/').count()).max().unwrap_or(0);
    let mut pairs = HashMap::default();
    for components in (1..=depth).rev() {
        let sides = files.each_ref().map(|side| side.iter().copied());
        for (before, after) in unique_pairs(sides, |file| paths::suffix(file, components)) {
            files[0].remove(before);
            files[1].remove(after);
            pairs.insert(before, after);
        }
    }
    pairs
}

/// Pairs the items whose key occurs exactly once on each side.
fn unique_pairs<'a, T: Copy>(
    sides: [impl Iterator<Item = T>; 2],
    key_of: impl Fn(T) -> &'a str,
) -> Vec<(T, T)> {
    let mut groups = HashMap::<&str, [Vec<T>; 2]>::default();
    for (side, items) in sides.into_iter().enumerate() {
        for item in items {
            groups.entry(key_of(item)).or_default()[side].push(item);
        }
    }
    let pairs = groups.values().filter(|sides| sides.iter().all(|items| items.len() == 1));
    pairs.map(|[before, after]| (before[0], after[0])).collect()
}
