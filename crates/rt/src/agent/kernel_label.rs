//! The label that tells the recorder why a sampled thread was in the kernel.

/// No script frame's name starts with this byte.
const PREFIX: u8 = 0x1E;
const DIGITS: usize = 4;

/// What the thread did just before the signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelLabel<'a> {
    /// It made a system call.
    Call {
        /// The number of the call, which is below 10,000.
        number: u16,
        /// The kernel's name for the descriptor that the first argument would be, or empty.
        link: &'a [u8],
    },
    /// It made a system call whose number is lost.
    UnknownCall,
    /// It had a page fault or an interrupt.
    NoCall,
}

impl<'a> KernelLabel<'a> {
    /// Writes as much of the label's name as fits, and returns its length.
    pub fn write(self, buffer: &mut [u8]) -> usize {
        let (code, link): ([u8; DIGITS], &[u8]) = match self {
            Self::Call { number, link } => {
                ([1000, 100, 10, 1].map(|unit| b'0' + (number / unit % 10) as u8), link)
            }
            Self::UnknownCall => (*b"call", &[]),
            Self::NoCall => (*b"none", &[]),
        };
        let name = [PREFIX].into_iter().chain(code).chain(link.iter().copied());
        buffer.iter_mut().zip(name).map(|(slot, byte)| *slot = byte).count()
    }

    /// Returns `None` for the name of any other label.
    pub fn parse(name: &'a [u8]) -> Option<Self> {
        let (code, link) = name.strip_prefix(&[PREFIX])?.split_first_chunk::<DIGITS>()?;
        Some(match code {
            b"call" => Self::UnknownCall,
            b"none" => Self::NoCall,
            digits => Self::Call { number: str::from_utf8(digits).ok()?.parse().ok()?, link },
        })
    }
}

#[cfg(test)]
#[allow(clippy::indexing_slicing, reason = "tests may panic")]
mod tests {
    use super::KernelLabel::{self, Call, NoCall, UnknownCall};

    #[test]
    fn labels_come_back_unchanged() {
        for label in [
            Call { number: 0, link: b"/a b" },
            Call { number: 441, link: b"" },
            UnknownCall,
            NoCall,
        ] {
            let mut buffer = [0; 32];
            let len = label.write(&mut buffer);
            assert_eq!(KernelLabel::parse(&buffer[..len]), Some(label));
        }
        assert_eq!(KernelLabel::parse(b"main (app.py:1)"), None);
    }
}
