//! Fits a long function name into a column, giving up its least telling parts first.

use unicode_width::UnicodeWidthStr;

use crate::text::{fit_end, harmless};

/// Nesting deeper than this is the first to go, all at once.
const DEEPEST_KEPT: usize = 3;

pub fn shorten(name: &str, columns: usize) -> String {
    let name = harmless(name);
    if name.width() <= columns {
        return name.into_owned();
    }
    let mut forms = (0..=DEEPEST_KEPT).rev().map(|depth| without_arguments_below(&name, depth));
    forms.find(|form| form.width() <= columns).unwrap_or_else(|| {
        let [local, barest] = local_forms(&name);
        fit_end(if local.width() <= columns { &local } else { &barest }, columns)
    })
}

/// Ever shorter forms of a name, down to its last word, for a view that cuts text itself.
pub fn shorter_names(name: &str) -> Vec<String> {
    let [_, barest] = local_forms(name);
    let last = barest
        .rsplit("::")
        .find(|part| !part.starts_with(['{', '<']) && !part.is_empty())
        .map(str::to_owned);
    let mut forms: Vec<String> =
        [without_arguments_below(name, 0), barest].into_iter().chain(last).collect();
    forms.dedup();
    forms.retain(|form| form != name && !form.is_empty());
    forms
}

/// Without namespaces, and then without any sign of arguments too.
fn local_forms(name: &str) -> [String; 2] {
    let local = without_namespaces(&without_arguments_below(name, 0));
    let barest = local.replace("::<…>", "").replace("<…>", "").replace("(…)", "");
    [local, barest.trim_end_matches(" const").trim_start_matches("(anonymous namespace)::").into()]
}

/// Replaces lists of generic arguments and parameters that lie inside `depth` others with `…`.
fn without_arguments_below(name: &str, depth: usize) -> String {
    // For each open bracket, whether it holds arguments. Rust's `<T as Trait>` does not.
    let (mut open, mut lists) = (Vec::new(), 0);
    let mut out = String::new();
    for (at, character) in name.char_indices() {
        let (before, rest) = (&name[..at], &name[at..]);
        let is_operator = before.trim_end_matches(['<', '>', '=', '-']).ends_with("operator")
            && (character != '(' || before.ends_with("operator"))
            && character != ')';
        let was_hidden = lists > depth;
        match character {
            _ if is_operator && !"(".contains(character) => {}
            '<' | '(' => {
                let follows_name = before
                    .ends_with(|last: char| last.is_alphanumeric() || "_>)]=<+-*".contains(last));
                let is_turbofish =
                    before.ends_with("::") && character == '<' && !rest.starts_with("<impl ");
                let is_list = (follows_name || is_turbofish) && !rest.starts_with("()");
                open.push(is_list);
                lists += usize::from(is_list);
            }
            '>' if before.ends_with('-') => {}
            '>' | ')' => lists -= usize::from(open.pop().unwrap_or(false)),
            _ => {}
        }
        match (was_hidden, lists > depth) {
            (true, true) => {}
            (false, true) => out.extend([character, '…']),
            (_, false) => out.push(character),
        }
    }
    out
}

/// Keeps the last two parts of each path: the type and its method.
fn without_namespaces(name: &str) -> String {
    let is_edge = |character: char| " <>(),&".contains(character);
    let paths = name.split_inclusive(is_edge).map(|path| {
        let keep = if path.ends_with([' ', '>']) { 0 } else { 1 };
        match path.rmatch_indices("::").nth(keep) {
            Some((at, _)) if at > 0 => &path[at + 2..],
            _ => path,
        }
    });
    paths.collect()
}

#[cfg(test)]
mod tests {
    use super::shorten;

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
            ("geo::operator<<(std::ostream&, geo::Shape const&)", 20, "geo::operator<<(…)"),
            (
                "(anonymous namespace)::Less::operator()(int, int) const",
                50,
                "(anonymous namespace)::Less::operator()(…) const",
            ),
        ];
        for (name, columns, short) in cases {
            assert_eq!(shorten(name, columns), short);
        }
    }
}
