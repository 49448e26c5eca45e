//! Formats numbers, and escapes and truncates strings, for display.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Escapes every character that could move a terminal's cursor or reorder the line.
pub fn escape_control(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escaping) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        if needs_escaping(character) {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe.into()
}

/// Whether `character` is a control character, a line separator or a bidirectional override.
pub fn needs_escaping(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Truncates `text` to `columns` terminal columns. An ellipsis marks the missing end.
pub fn truncate(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    take_columns(text.chars(), columns.saturating_sub(1)).chain(['…']).collect()
}

/// Like [`truncate`], but removes the start of `text` and keeps its end.
pub fn truncate_start(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    let kept: Vec<char> = take_columns(text.chars().rev(), columns.saturating_sub(1)).collect();
    ['…'].into_iter().chain(kept.into_iter().rev()).collect()
}

fn take_columns(text: impl Iterator<Item = char>, columns: usize) -> impl Iterator<Item = char> {
    text.scan(0, move |used, character| {
        *used += character.width().unwrap_or(0);
        (*used <= columns).then_some(character)
    })
}

/// Quotes `word`, if necessary, so that a shell reads it as one argument.
pub fn shell_quote(word: &str) -> Cow<'_, str> {
    let is_special =
        |character: char| character.is_whitespace() || "'\"\\$`;&|<>()*?".contains(character);
    if word.is_empty() || word.contains(is_special) {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    } else {
        word.into()
    }
}

/// Appends spaces to `text` until it fills `columns` terminal columns.
pub fn pad(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(text.width())))
}

/// Truncates `text` to `limit` bytes, including the ellipsis that marks the missing end.
pub fn truncate_bytes(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate((0..=limit - 3).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0));
        text.push('…');
    }
    text
}

/// Decodes UTF-8, or the encoding that a byte-order mark names. Invalid bytes become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The last component of a path. Reports show a library by this name.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Joins arguments with spaces, and quotes any that a shell would split.
pub fn command_line(arguments: &[Vec<u8>]) -> String {
    /// A command line must fit into one capture frame.
    const MAX_BYTES: usize = 60_000;
    let words: Vec<_> =
        arguments.iter().map(|argument| String::from_utf8_lossy(argument)).collect();
    let line = match &words[..] {
        // A lone word may be a title that the program gave itself, so it is not quoted.
        [title] => title.to_string(),
        _ => words.iter().map(|word| shell_quote(word)).collect::<Vec<_>>().join(" "),
    };
    truncate_bytes(line, MAX_BYTES)
}

/// Escapes `text` for use in an element or an attribute of XML or HTML.
pub fn escape_markup(text: &str) -> String {
    let mut safe = String::new();
    for character in escape_control(text).chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => safe += &format!("&#{};", u32::from(character)),
            '\u{FFFE}' | '\u{FFFF}' => safe.push(char::REPLACEMENT_CHARACTER),
            _ => safe.push(character),
        }
    }
    safe
}

/// Formats a number with thousands separators: `1,234,567`.
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Formats a count with its noun: `1 sample`, `2 samples`.
pub fn pluralize(value: u64, noun: &str) -> String {
    let ending = match (value, noun.ends_with('s')) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{} {noun}{ending}", count(value))
}

/// Formats a size in binary units: `12 KiB`, `1.5 MiB`.
pub fn bytes(value: u64) -> String {
    match value {
        0..1024 => format!("{value} B"),
        1024..0x10_0000 => format!("{} KiB", (value + 512) >> 10),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", value as f64 / f64::from(1 << 20)),
        _ => format!("{:.2} GiB", value as f64 / f64::from(1 << 30)),
    }
}

/// Formats a duration that is given in microseconds.
pub fn micros(value: u64) -> String {
    match value {
        0 => "0 ms".into(),
        1..1_000 => format!("{value} µs"),
        1_000..10_000 if !value.is_multiple_of(1_000) => format!("{:.1} ms", value as f64 / 1e3),
        1_000..999_500 => format!("{} ms", (value + 500) / 1_000),
        999_500..100_000_000 => format!("{:.2} s", value as f64 / 1e6),
        _ => format!("{} s", count(value / 1_000_000)),
    }
}

/// Formats a duration that is given in nanoseconds.
pub fn nanos(value: u64) -> String {
    match value {
        0..1_000 => format!("{value} ns"),
        1_000..100_000 => format!("{:.1} µs", value as f64 / 1e3),
        10_000_000..100_000_000 => format!("{:.1} ms", value as f64 / 1e6),
        _ => micros(value / 1_000),
    }
}

/// The fraction `part / whole`, or 0 if `whole` is 0.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Formats `part / whole` as a percentage. Rounding never produces a false 0% or 100%.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * share(part, whole) {
        0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        99.9.. if part < whole => "99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(escape_control("a\x1b[2J\n\u{9b}\u{202E}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn truncation_counts_columns() {
        assert_eq!(truncate("日本語です", 6), "日本…");
        assert_eq!(truncate_start("abcdef", 4), "…def");
        assert_eq!(truncate_bytes("ééééé".into(), 8), "éé…");
    }

    #[test]
    fn numbers_are_rounded_without_misleading() {
        assert_eq!(count(1_234_567), "1,234,567");
        assert_eq!(
            [0, 1, 5_000, 9_999, 10_000].map(|part| percent(part, 10_000)),
            ["0%", "<0.1%", "50.0%", "99.9%", "100.0%"]
        );
        assert_eq!([250, 2_500, 999_700].map(micros), ["250 µs", "2.5 ms", "1.00 s"]);
    }

    #[test]
    fn arguments_with_spaces_are_quoted() {
        let arguments = ["sh", "-c", "echo 'hi'", ""].map(|word| word.as_bytes().to_vec());
        assert_eq!(command_line(&arguments), r"sh -c 'echo '\''hi'\''' ''");
    }
}
