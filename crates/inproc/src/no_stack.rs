//! The stand-in for the stack walker on architectures that the unwinder does not support. Every
//! stack is empty.

pub struct Caller;

impl Caller {
    pub fn here(_skip: usize) -> Self {
        Self
    }
}

pub struct Walker;

impl Walker {
    pub const fn new() -> Self {
        Self
    }

    pub fn walk(&mut self, _caller: &Caller, _buffer: &mut [u8], _marks_truncation: bool) -> usize {
        0
    }
}
