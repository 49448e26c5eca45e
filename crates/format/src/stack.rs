//! Call stacks, and the markers inside them.

use std::fmt;

use crate::bytes::Bytes;

/// The addresses of a call stack, leaf first, borrowed from a frame.
///
/// An address is one of three things: a [`Context`] marker, an address that a jitmap frame names,
/// or a place in the program's code.
#[derive(Clone, Copy)]
pub struct Stack<'a>(pub(crate) Bytes<'a>);

impl<'a> Stack<'a> {
    /// The number of addresses, markers included.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.data.len() / 8
    }

    /// Whether the stack has no addresses.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The addresses, leaf first.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + use<'a> {
        let big_endian = self.0.big_endian;
        self.0.data.as_chunks().0.iter().map(move |&bytes| {
            if big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) }
        })
    }
}

impl PartialEq for Stack<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Stack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// A marker in a stack that gives the execution context of the addresses after it. A stack starts
/// in [`User`](Self::User).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Context {
    /// The hypervisor.
    Hypervisor,
    /// The kernel and its modules.
    Kernel,
    /// The process itself.
    User,
    /// A virtual machine.
    Guest,
    /// A virtual machine's kernel.
    GuestKernel,
    /// A process in a virtual machine.
    GuestUser,
}

impl Context {
    const ALL: [Self; 6] = [
        Self::Hypervisor,
        Self::Kernel,
        Self::User,
        Self::Guest,
        Self::GuestKernel,
        Self::GuestUser,
    ];

    /// The value that stands for this context in a stack.
    #[inline]
    pub const fn marker(self) -> u64 {
        let value: i64 = match self {
            Self::Hypervisor => -32,
            Self::Kernel => -128,
            Self::User => -512,
            Self::Guest => -2048,
            Self::GuestKernel => -2176,
            Self::GuestUser => -2560,
        };
        value as u64
    }

    /// The context that `address` stands for, if it is a marker.
    #[inline]
    pub fn from_marker(address: u64) -> Option<Self> {
        if address < Self::GuestUser.marker() {
            return None;
        }
        Self::ALL.into_iter().find(|context| context.marker() == address)
    }
}
