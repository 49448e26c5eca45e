//! Shortens the paths of source files, so that they still differ.

use foldhash::HashMap;

/// The last `components` components of `path`, or all of it if it has no more. `components` must
/// not be 0.
pub fn suffix(path: &str, components: usize) -> &str {
    path.rmatch_indices('/').nth(components - 1).map_or(path, |(at, _)| &path[at + 1..])
}

/// Maps each path to its shortest suffix that no other path has. Paths may be repeated.
pub fn distinct_suffixes<'a>(paths: impl Iterator<Item = &'a str>) -> HashMap<&'a str, &'a str> {
    let mut pending: Vec<&str> = paths.collect();
    pending.sort_unstable();
    pending.dedup();
    let mut suffixes = HashMap::default();
    let mut components = 0;
    while !pending.is_empty() {
        components += 1;
        let mut groups = HashMap::<&str, Vec<&str>>::default();
        for path in pending.drain(..) {
            groups.entry(suffix(path, components)).or_default().push(path);
        }
        for (suffix, group) in groups {
            if let [path] = group[..] {
                suffixes.insert(path, suffix);
            } else {
                pending.extend(group);
            }
        }
    }
    suffixes
}

#[cfg(test)]
mod tests {
    use super::distinct_suffixes;

    #[test]
    fn each_path_keeps_only_what_tells_it_apart() {
        let cases = [
            ("/srv/shop/models.py", "models.py"),
            ("/srv/shop/app.py", "srv/shop/app.py"),
            ("/old/shop/app.py", "old/shop/app.py"),
            ("/lib/flask/app.py", "flask/app.py"),
            ("/lib/flask/app.py", "flask/app.py"),
            ("/app.py", "/app.py"),
            ("app.py", "app.py"),
        ];
        let suffixes = distinct_suffixes(cases.iter().map(|&(path, _)| path));
        for (path, suffix) in cases {
            assert_eq!(suffixes[path], suffix);
        }
    }
}
