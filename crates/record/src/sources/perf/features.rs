//! Finds out which optional features of perf events the kernel offers this user.

use std::io;

/// The optional features of perf events that a recording may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// Samples can be taken in kernel code.
    pub kernel_samples: bool,
    /// The number of lost records can be read at any time (Linux 6.0).
    pub read_lost: bool,
    /// Records take their timestamps from the monotonic clock (Linux 4.1).
    pub monotonic_clock: bool,
    /// Mapping records have inodes, and an `exec` can be told from a rename (Linux 3.16).
    pub mmap2: bool,
    /// Samples can include the registers and a copy of the stack. Some sandboxes forbid this.
    pub stack_copies: bool,
}

impl Features {
    pub const ALL: Self = Self {
        kernel_samples: true,
        read_lost: true,
        monotonic_clock: true,
        mmap2: true,
        stack_copies: true,
    };

    /// Returns the largest set of features that `try_open` accepts. The kernel does not say which
    /// feature it lacks, so features are switched off one at a time, newest first.
    pub fn negotiate(mut try_open: impl FnMut(Self) -> io::Result<()>) -> io::Result<Self> {
        let mut features = Self::ALL;
        loop {
            let Err(error) = try_open(features) else { return Ok(features) };
            let Self { kernel_samples, read_lost, monotonic_clock, mmap2, stack_copies } =
                &mut features;
            let candidates = match error.raw_os_error() {
                Some(libc::EACCES | libc::EPERM) => vec![kernel_samples, stack_copies],
                Some(libc::EINVAL | libc::E2BIG | libc::EOPNOTSUPP) => {
                    vec![read_lost, monotonic_clock, mmap2, stack_copies]
                }
                _ => vec![],
            };
            match candidates.into_iter().find(|is_on| **is_on) {
                Some(feature) => *feature = false,
                None => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negotiation_drops_only_the_features_that_the_kernel_refuses() {
        let refuse = |code| Err(io::Error::from_raw_os_error(code));
        let linux_5_4 = |requested: Features| match requested {
            Features { read_lost: true, .. } => refuse(libc::EINVAL),
            Features { kernel_samples: true, .. } => refuse(libc::EACCES),
            _ => Ok(()),
        };
        let expected = Features { kernel_samples: false, read_lost: false, ..Features::ALL };
        assert_eq!(Features::negotiate(linux_5_4).unwrap(), expected);
        let denied = Features::negotiate(|_| refuse(libc::EPERM)).unwrap_err();
        assert_eq!(denied.raw_os_error(), Some(libc::EPERM));
    }
}
