//! Stacks on an architecture that the unwinder does not know: they are empty.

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

    pub fn walk(&mut self, _caller: &Caller, _room: &mut [u8], _marks_cuts: bool) -> usize {
        0
    }
}
