//! Numbers and names as a terminal shows them.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Writes a line of the program's own to standard error. A closed one is no reason to stop.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write as _;
        let line = format!("syscap: {}\n", $crate::text::harmless(&format!($($words)*)));
        let _ = std::io::stderr().write_all(line.as_bytes());
    }};
}
pub(crate) use say;

/// `text` with every character that could move the cursor or reorder the line spelled out.
pub fn harmless(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        if is_harmful(character) {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe.into()
}

pub fn is_harmful(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// The start of `text` that fits in `columns`, with an ellipsis if there was more.
pub fn fit(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    within(text.chars(), columns.saturating_sub(1)).chain(['…']).collect()
}

/// As [`fit`], but keeps the end.
pub fn fit_end(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    let kept: Vec<char> = within(text.chars().rev(), columns.saturating_sub(1)).collect();
    ['…'].into_iter().chain(kept.into_iter().rev()).collect()
}

fn within(text: impl Iterator<Item = char>, columns: usize) -> impl Iterator<Item = char> {
    text.scan(0, move |used, character| {
        *used += character.width().unwrap_or(0);
        (*used <= columns).then_some(character)
    })
}

/// `word` as a shell takes it for one argument.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_special =
        |character: char| character.is_whitespace() || "'\"\\$`;&|<>()*?".contains(character);
    if word.is_empty() || word.contains(is_special) {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    } else {
        word.into()
    }
}

pub fn pad(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(text.width())))
}

pub fn at_most_bytes(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate((0..=limit - 3).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0));
        text.push('…');
    }
    text
}

/// UTF-8 with or without a byte-order mark, UTF-16 with one, or else Latin-1.
pub fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes[2..].as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>(),
        )
    };
    match (bytes, str::from_utf8(bytes)) {
        ([0xFF, 0xFE, ..], _) => wide(u16::from_le_bytes),
        ([0xFE, 0xFF, ..], _) => wide(u16::from_be_bytes),
        (_, Ok(text)) => text.trim_start_matches('\u{FEFF}').to_owned(),
        (_, Err(_)) => bytes.iter().map(|&byte| char::from(byte)).collect(),
    }
}

/// `text` as the content of an element or an attribute, in XML or HTML.
pub fn markup(text: &str) -> String {
    let mut safe = String::new();
    for character in harmless(text).chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => safe += &format!("&#{};", u32::from(character)),
            '\u{FFFE}' | '\u{FFFF}' => safe.push(char::REPLACEMENT_CHARACTER),
            _ => safe.push(character),
        }
    }
    safe
}

/// `1,234,567`
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 sample`, `2 samples`
pub fn counted(value: u64, noun: &str) -> String {
    let ending = match (value, noun.ends_with('s')) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{} {noun}{ending}", count(value))
}

pub fn bytes(value: u64) -> String {
    match value {
        0..1024 => format!("{value} B"),
        1024..0x10_0000 => format!("{} KiB", (value + 512) >> 10),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", value as f64 / f64::from(1 << 20)),
        _ => format!("{:.2} GiB", value as f64 / f64::from(1 << 30)),
    }
}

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

pub fn nanos(value: u64) -> String {
    match value {
        0..1_000 => format!("{value} ns"),
        1_000..100_000 => format!("{:.1} µs", value as f64 / 1e3),
        10_000_000..100_000_000 => format!("{:.1} ms", value as f64 / 1e6),
        _ => micros(value / 1_000),
    }
}

pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Never rounds a part to nothing, or to the whole.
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
    fn names_cannot_drive_the_terminal() {
        assert_eq!(harmless("a\x1b[2J\n\u{9b}\u{202E}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn fitting_counts_columns() {
        assert_eq!(fit("日本語です", 6), "日本…");
        assert_eq!(fit_end("abcdef", 4), "…def");
        assert_eq!(at_most_bytes("ééééé".into(), 8), "éé…");
    }

    #[test]
    fn figures_keep_their_meaning() {
        assert_eq!(count(1_234_567), "1,234,567");
        assert_eq!(
            [0, 1, 5_000, 9_999, 10_000].map(|part| percent(part, 10_000)),
            ["0%", "<0.1%", "50.0%", "99.9%", "100.0%"]
        );
        assert_eq!([250, 2_500, 999_700].map(micros), ["250 µs", "2.5 ms", "1.00 s"]);
    }
}
