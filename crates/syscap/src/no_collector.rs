//! The collector of systems that have no recorder: nothing is ever active.

#![allow(missing_docs, dead_code, reason = "each item mirrors one of the real collector")]

use std::ops::Range;

use crate::Time;
use crate::text::Message;

pub struct Caller;

impl Caller {
    pub fn here(_skip: usize) -> Self {
        Self
    }
}

#[derive(Default)]
pub struct CounterId;

impl CounterId {
    pub const fn new() -> Self {
        Self
    }
}

#[inline(always)]
pub fn is_active() -> bool {
    false
}

#[inline(always)]
pub fn with_labels<T>(work: impl FnOnce(&syscap_rt::label::Stack) -> T) -> T {
    thread_local!(static STACK: syscap_rt::label::Stack = const { syscap_rt::label::Stack::new() });
    STACK.with(work)
}

pub fn now() -> i64 {
    0
}

pub fn mark(_group: &[u8], _name: &[u8], _span: Range<Time>, _message: Message<'_>) {}

pub fn log(_severity: u16, _domain: &[u8], _message: Message<'_>) {}

pub fn set_counter<'a>(
    _id: &CounterId,
    _words: &dyn Fn() -> [&'a [u8]; 3],
    _is_float: bool,
    _bits: u64,
) {
}

pub fn thread_stack(_caller: &Caller, _entering: Option<bool>) {}

pub fn allocation(_caller: Option<&Caller>, _address: usize, _size: usize) {}
