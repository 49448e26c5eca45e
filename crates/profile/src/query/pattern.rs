//! The patterns by which filters choose frames.

use std::str::FromStr;

use foldhash::HashMap;
use regex::Regex;

use crate::model::{CodeTable, LocationId};

#[derive(Clone, Debug)]
pub enum FramePattern {
    /// Matches the function's name.
    Function(Regex),
    /// Matches the whole path of the frame's source file. It is written `file:REGEX`.
    File(Regex),
    /// Matches the file name of the function's library. It is written `lib:REGEX`.
    Library(Regex),
}

impl FromStr for FramePattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // `file::open` is the name of a function.
        let after = |prefix| text.strip_prefix(prefix).filter(|rest| !rest.starts_with(':'));
        if let Some(regex) = after("file:") {
            regex.parse().map(Self::File)
        } else if let Some(regex) = after("lib:") {
            regex.parse().map(Self::Library)
        } else {
            text.parse().map(Self::Function)
        }
    }
}

impl FramePattern {
    /// Returns a predicate on locations. It tests each function or file only once.
    pub fn matcher(&self, code: &CodeTable) -> impl Fn(LocationId) -> bool + use<> {
        let is_match = match self {
            Self::Function(regex) => code.by_location(|function| regex.is_match(&function.name)),
            Self::Library(regex) => code.by_location(|function| {
                !function.library.is_empty() && regex.is_match(&function.library)
            }),
            Self::File(regex) => {
                let mut files = HashMap::default();
                let mut matches = |file| *files.entry(file).or_insert_with(|| regex.is_match(file));
                let files = code.locations().map(|location| location.file.as_deref());
                files.map(|file| file.is_some_and(&mut matches)).collect()
            }
        };
        move |location| is_match[location.index()]
    }
}
