//! Stubs for `syscap_inproc::client`, on systems that have no recorder. Nothing is ever recorded.

#![allow(missing_docs, dead_code, reason = "each item mirrors an item of the real client")]

use std::ffi::OsString;
use std::fmt;
use std::ops::Range;

use syscap_rt::label::Stack;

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

#[derive(Clone, Copy)]
pub enum Message<'a> {
    Bytes(&'a [u8]),
    Format(fmt::Arguments<'a>),
}

impl<'a> From<fmt::Arguments<'a>> for Message<'a> {
    fn from(arguments: fmt::Arguments<'a>) -> Self {
        Self::Format(arguments)
    }
}

#[inline(always)]
pub fn is_active() -> bool {
    false
}

#[inline(always)]
pub fn with_label_stack<T>(work: impl FnOnce(&Stack) -> T) -> T {
    thread_local!(static STACK: Stack = const { Stack::new() });
    STACK.with(work)
}

#[inline(always)]
pub unsafe fn with_heap_hook(
    _old_block: *mut u8,
    _new_size: usize,
    mut work: impl FnMut() -> *mut u8,
) -> *mut u8 {
    work()
}

/// The self-profiler never starts here, so a setuid program may read the variable too.
pub fn secure_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub fn now() -> i64 {
    0
}

pub fn format_into(_buffer: &mut [u8], _arguments: fmt::Arguments<'_>) -> usize {
    0
}

pub fn mark(_group: &[u8], _name: &[u8], _span: Range<i64>, _message: Message<'_>) {}

pub fn log(_severity: u16, _domain: &[u8], _message: Message<'_>) {}

pub fn set_counter<'a>(
    _id: &CounterId,
    _strings: &dyn Fn() -> [&'a [u8]; 3],
    _is_float: bool,
    _bits: u64,
) {
}

pub fn sample(_caller: &Caller) {}

pub fn trace(_caller: &Caller, _is_entering: bool) {}

pub fn allocated(_caller: &Caller, _address: usize, _size: usize) {}

pub fn freed(_address: usize) {}
