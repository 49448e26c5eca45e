//! Fits a long function name or a command line into a column, dropping its least informative parts first.
//!
//! Argument lists go first, from the most deeply nested outward. Namespaces go next. If the name is
//! still too long, its start is truncated.

use syscap_base::text::{escape_control, file_name, truncate, truncate_start};
use unicode_width::UnicodeWidthStr;

/// Argument lists that are nested deeper than this are all dropped in the first step.
const MAX_NESTING: usize = 3;

pub fn shorten(name: &str, columns: usize) -> String {
    let name = escape_control(name);
    if name.width() <= columns {
        return name.into_owned();
    }
    let mut forms = (0..=MAX_NESTING).rev().map(|depth| elide_arguments(&name, depth));
    forms.find(|form| form.width() <= columns).unwrap_or_else(|| {
        let [unqualified, bare] = unqualified_forms(&name);
        truncate_start(if unqualified.width() <= columns { &unqualified } else { &bare }, columns)
    })
}

/// The shortest form that [`shorten`] gives a name before it truncates it.
pub fn bare_form(name: &str) -> String {
    let [_, bare] = unqualified_forms(name);
    bare
}

/// Splits a row's label, such as `sort<…> [float] (inl)`, into its name and the hint that ends it.
pub fn split_hint(label: &str) -> Option<(&str, &str)> {
    let label = label.trim_end_matches(" (inl)").trim_end_matches(" (inlined)");
    label.strip_suffix(']')?.rsplit_once(" [")
}

/// The identifiers and numbers in a name.
pub fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|it: char| !it.is_alphanumeric() && !"_…".contains(it))
        .filter(|word| !["", "…", "const", "inl", "inlined"].contains(word))
}

/// Fits a command line into `width`. Directories are dropped first, and then every argument that is neither
/// an operand with a file name nor the value of an option that names the result.
pub fn shorten_command(line: &str, width: usize) -> String {
    const NAMING_OPTIONS: [&str; 2] = ["--crate-name", "-p"];
    let line = escape_control(line);
    if line.width() <= width {
        return line.into_owned();
    }
    let whole: Vec<&str> = line.split(' ').collect();
    let without_directory = |word| if str::starts_with(word, '-') { word } else { file_name(word) };
    let mut words: Vec<&str> = whole.iter().copied().map(without_directory).collect();
    let is_telling = |index: usize| {
        let word = whole[index];
        (file_name(word).contains('.') && !word.starts_with('-') && !word.contains('='))
            || NAMING_OPTIONS.contains(&whole[index - 1])
    };
    if words.join(" ").width() > width && (1..words.len()).any(is_telling) {
        for index in (1..words.len()).filter(|&index| !is_telling(index)) {
            words[index] = "…";
        }
        words.dedup();
    }
    truncate(&words.join(" "), width)
}

/// Returns ever shorter forms of a name, down to its last component, for the viewer to choose from.
pub fn shorter_names(name: &str) -> Vec<String> {
    let bare = bare_form(name);
    let last = bare
        .rsplit("::")
        .find(|part| !part.starts_with(['{', '<']) && !part.is_empty())
        .map(str::to_owned);
    let mut forms: Vec<String> = [elide_arguments(name, 0), bare].into_iter().chain(last).collect();
    forms.dedup();
    forms.retain(|form| form != name && !form.is_empty());
    forms
}

/// Whether `short` is `name` with some namespaces or arguments left out, as by [`shorten`] or by a re-export.
pub fn abbreviates(short: &str, name: &str) -> bool {
    let short = split_hint(short).map_or(short, |(without_hint, _)| without_hint);
    let [short, name] = [short, name].map(|text| elide_arguments(text, 0));
    let is_same = |part: &str, word: &str| match part.strip_prefix('…') {
        Some(end) => word.ends_with(end),
        None => part == word,
    };
    let (mut parts, mut rest) = (words(&short).rev(), words(&name).rev());
    parts.next().zip(rest.next()).is_some_and(|(part, word)| is_same(part, word))
        && parts.all(|part| rest.any(|word| is_same(part, word)))
}

/// Returns the name without namespaces, and the same without the `<…>` and `(…)` placeholders.
fn unqualified_forms(name: &str) -> [String; 2] {
    let unqualified = without_namespaces(&elide_arguments(name, 0));
    let bare = unqualified.replace("::<…>", "").replace("<…>", "").replace("(…)", "");
    [
        unqualified,
        bare.trim_end_matches(" const").trim_start_matches("(anonymous namespace)::").into(),
    ]
}

/// Replaces lists of generic arguments and parameters that lie inside `depth` others with `…`.
fn elide_arguments(name: &str, depth: usize) -> String {
    // For each open bracket, whether it starts an argument list. Rust's `<T as Trait>` does not.
    let mut open_brackets = Vec::new();
    let mut open_lists = 0;
    let mut out = String::new();
    for (at, character) in name.char_indices() {
        let (before, rest) = name.split_at(at);
        // The brackets in a C++ name such as `operator<<` do not nest.
        let is_operator = before.trim_end_matches(['<', '>', '=', '-']).ends_with("operator")
            && (character != '(' || before.ends_with("operator"))
            && character != ')';
        let was_hidden = open_lists > depth;
        match character {
            _ if is_operator && character != '(' => {}
            '<' | '(' => {
                let follows_name = before
                    .ends_with(|last: char| last.is_alphanumeric() || "_>)]=<+-*".contains(last));
                let is_turbofish =
                    before.ends_with("::") && character == '<' && !rest.starts_with("<impl ");
                let is_list = (follows_name || is_turbofish) && !rest.starts_with("()");
                open_brackets.push(is_list);
                open_lists += usize::from(is_list);
            }
            '>' if before.ends_with('-') => {}
            '>' | ')' => open_lists -= usize::from(open_brackets.pop().unwrap_or(false)),
            _ => {}
        }
        if open_lists <= depth {
            out.push(character);
        } else if !was_hidden {
            out.extend([character, '…']);
        }
    }
    out
}

/// Keeps the last two components of each path: the type and its method.
fn without_namespaces(name: &str) -> String {
    let is_delimiter = |character: char| " <>(),&".contains(character);
    let paths = name.split_inclusive(is_delimiter).map(|path| {
        let keep = if path.ends_with([' ', '>']) { 0 } else { 1 };
        match path.rmatch_indices("::").nth(keep) {
            // A path that follows `<T as Trait>` keeps a separator.
            Some((at, _)) if path.starts_with("::") => &path[at..],
            Some((at, _)) => &path[at + 2..],
            _ => path,
        }
    });
    paths.collect()
}

#[cfg(test)]
mod tests {
    use super::{abbreviates, shorten, shorten_command};

    #[test]
    fn a_compiler_keeps_its_crate_and_drops_its_dependencies() {
        let line = "/bin/rustc --crate-name app --edition=2024 src/lib.rs -C a=b --extern dep=/target/libdep.rlib";
        assert_eq!(shorten_command(line, 40), "rustc … app … lib.rs …");
    }

    #[test]
    fn the_function_itself_survives() {
        let sort = "std::__introsort_loop<__gnu_cxx::__normal_iterator<int*, std::vector<int>>, long>(int*, long)";
        let next =
            "<core::iter::adapters::map::Map<I,F> as core::iter::traits::iterator::Iterator>::fold";
        let cases = [
            (sort, 200, sort),
            (sort, 75, "std::__introsort_loop<__gnu_cxx::__normal_iterator<…>, long>(int*, long)"),
            (sort, 40, "std::__introsort_loop<…>(…)"),
            (sort, 20, "…d::__introsort_loop"),
            (next, 40, "<map::Map<…> as Iterator>::fold"),
            ("<a::b::Iter<T> as Drop>::drop::inner::slow", 35, "<b::Iter<…> as Drop>::inner::slow"),
            ("geo::operator<<(std::ostream&, geo::Shape const&)", 20, "geo::operator<<(…)"),
            (
                "(anonymous namespace)::Less::operator()(int, int) const",
                50,
                "(anonymous namespace)::Less::operator()(…) const",
            ),
        ];
        for (name, columns, short) in cases {
            assert_eq!(shorten(name, columns), short);
            assert!(abbreviates(short, name), "{short}");
        }
        assert!(abbreviates("regex::Regex::new", "regex::regex::string::Regex::new"));
        assert!(abbreviates("core::<impl [T]>::sort_by", "core::slice::<impl [T]>::sort_by"));
        assert!(!abbreviates("regex::Regex", "regex::regex::string::Regex::new"));
        assert!(!abbreviates("Vec::new", "regex::regex::string::Regex::new"));
    }
}
