//! Asks running runtimes to list their JIT code.

use crate::options::Options;
use crate::source::Source;

pub struct CodeListRequester;

impl CodeListRequester {
    pub fn new(_: &Options) -> Self {
        Self
    }
}

impl Source for CodeListRequester {}
