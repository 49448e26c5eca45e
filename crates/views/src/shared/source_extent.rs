//! Finds where a function begins and ends in its source file.
//!
//! Line tables and samples give only some lines of the body. The rest follows from indentation, which
//! works for any language whose code is laid out in the usual way.

use std::ops::RangeInclusive;

/// How far the search goes beyond the known lines.
const MAX_DISTANCE: usize = 300;
/// The lines that are added on each side if the function's first line is not found.
const CONTEXT_LINES: usize = 2;

/// Widens `known` to the whole function. Lines are numbered from 1, and `name` is the function's name.
pub fn function_lines(
    lines: &[String],
    name: &str,
    known: RangeInclusive<u32>,
) -> RangeInclusive<u32> {
    let (first, last) = (*known.start() as usize - 1, *known.end() as usize - 1);
    if last >= lines.len() {
        return known;
    }
    let (first, last) = match header(lines, bare_name(name), first) {
        Some(header) => (header, end(lines, indentation(&lines[header]), last)),
        None => (first.saturating_sub(CONTEXT_LINES), (last + CONTEXT_LINES).min(lines.len() - 1)),
    };
    first as u32 + 1..=last as u32 + 1
}

/// The last identifier of a name that lies outside all brackets.
pub fn bare_name(name: &str) -> &str {
    let mut depth = 0_u32;
    let words = name.split(|character: char| {
        match character {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > 0 || !is_in_identifier(character)
    });
    // Compilers add these to the functions that they specialize or split.
    let is_suffix = |word: &str| {
        ["const", "cold", "constprop", "isra", "part", "clone"].contains(&word)
            || word.starts_with(|first: char| first.is_ascii_digit())
    };
    words.filter(|word| !word.is_empty() && !is_suffix(word)).last().unwrap_or(name)
}

fn is_in_identifier(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The nearest line up from `first` that has the name, and that encloses `first`.
fn header(lines: &[String], name: &str, first: usize) -> Option<usize> {
    let has_name = |line: &str| line.split(|it| !is_in_identifier(it)).any(|word| word == name);
    let mut limit = usize::MAX;
    for index in (first.saturating_sub(MAX_DISTANCE)..=first).rev() {
        let line = &lines[index];
        let code = line.trim_start();
        if code.is_empty() || code.starts_with('#') || indentation(line) > limit {
            continue;
        }
        let next = lines.get(index + 1).map_or("", |next| next);
        let opens_body = !line.ends_with(';')
            && (line.ends_with([':', '{', '}'])
                || indentation(next) > indentation(line)
                || next.trim_start().starts_with('{'));
        if has_name(line) && opens_body {
            return Some(index);
        }
        // These lines continue a header, and have its indentation.
        let continues = ["{", ")", "where"].iter().any(|start| code.starts_with(start));
        limit = if continues { indentation(line) } else { indentation(line).checked_sub(1)? };
    }
    None
}

/// The last line of a function whose header has the indentation `level`.
fn end(lines: &[String], level: usize, mut last: usize) -> usize {
    let is_closing = |line: &str| line.trim_start().starts_with('}') || line.trim() == "end";
    let is_outer = |line: &str| indentation(line) <= level;
    if is_outer(&lines[last]) && (is_closing(&lines[last]) || lines[last].ends_with('}')) {
        return last;
    }
    for (index, line) in lines.iter().enumerate().skip(last + 1).take(MAX_DISTANCE) {
        if line.is_empty() || line.starts_with(['#', '{']) {
            continue;
        }
        if is_outer(line) {
            return if is_closing(line) { index } else { last };
        }
        last = index;
    }
    last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_found_in_each_language() {
        for name in [
            "run",
            "run.constprop.0",
            "geo::Shape<int>::run(std::vector<int>&) const",
            "<app::Job as app::Task>::run::{{closure}}",
            "main.(*Server).run",
            "run (a.c)",
        ] {
            assert_eq!(bare_name(name), "run");
        }
    }

    #[test]
    fn a_known_line_widens_to_its_function() {
        for (source, known, expected) in [
            ("int a;\nint run(int n)\n{\n  if (n)\n    run(n - 1);\n  f();\n}\nint b;", 5, 2..=7),
            ("class A:\n  def run(self):\n    a()\n\n    b()\n\n  def other(): pass", 3, 2..=5),
            ("x = 1\ndef run\n  a\nend\nrun", 3, 2..=4),
            ("int a;\nint run() { return 1; }\nint b() {\n}", 2, 2..=2),
            ("a\nb\nc\nd\ne\nf\ng", 4, 2..=6),
            ("shorter than it was", 9, 9..=9),
        ] {
            let lines: Vec<_> = source.lines().map(str::to_owned).collect();
            assert_eq!(function_lines(&lines, "run", known..=known), expected, "{source}");
        }
    }
}
