//! The reasons why an interpreter's layout is not known.

use core::fmt;

/// An interpreter whose frames cannot be read. It displays as a clause for a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnsupportedVersion {
    /// The interpreter, such as `Ruby` or `thread-safe PHP`.
    pub(super) name: &'static str,
    /// The numbers of the version, if they are known. PHP has only one, the date of its API.
    pub(super) numbers: [Option<u32>; 2],
    pub(super) supported: &'static str,
}

impl fmt::Display for UnsupportedVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "syscap cannot read {}", self.name)?;
        for (separator, number) in [' ', '.'].into_iter().zip(self.numbers.iter().flatten()) {
            write!(f, "{separator}{number}")?;
        }
        write!(f, ", so its stacks have only native frames; {} would work", self.supported)
    }
}

pub(super) enum LayoutError {
    /// The interpreter has not stored its version yet, so it runs no script either.
    NotReady,
    Unsupported(UnsupportedVersion),
}
