//! Writes marks, logs, stacks and allocations to the calling thread's ring.

use std::ops::Range;

use syscap_rt::event;

use super::clock::now;
use super::message::Message;
use super::thread_ring::{Reservation, send};
use crate::stack::Caller;

const MAX_STACK_DEPTH: usize = 256;

/// Sends a mark whose span is in nanoseconds. The function is inlined, so that a constant group,
/// name and message become a few stores.
#[inline(always)]
pub fn mark(group: &[u8], name: &[u8], span: Range<i64>, message: Message<'_>) {
    let Range { start, end } = span;
    send(
        event::MARK_MESSAGE_OFFSET + message.max_size(),
        |Reservation { buffer, owner, .. }| {
            let message_len = message.write_at(buffer, event::MARK_MESSAGE_OFFSET);
            let duration = end.saturating_sub(start).max(0);
            event::encode_mark(buffer, owner.origin(start), duration, group, name, message_len)
        },
    );
}

/// Sends a log message. `severity` is a GLib log level.
pub fn log(severity: u16, domain: &[u8], message: Message<'_>) {
    let time = now();
    send(
        event::LOG_MESSAGE_OFFSET + message.max_size(),
        |Reservation { buffer, owner, .. }| {
            let message_len = message.write_at(buffer, event::LOG_MESSAGE_OFFSET);
            event::encode_log(buffer, owner.origin(time), severity, domain, message_len)
        },
    );
}

/// Sends the caller's stack as a sample.
#[inline(always)]
pub fn sample(caller: &Caller) {
    send_stack(caller, None);
}

/// Sends the caller's stack as the entry to its function, or as the exit from it.
#[inline(always)]
pub fn trace(caller: &Caller, is_entering: bool) {
    send_stack(caller, Some(is_entering));
}

/// Sends an allocation with the caller's stack.
#[inline(always)]
pub fn allocated(caller: &Caller, address: usize, size: usize) {
    send_allocation(Some(caller), address, size);
}

/// Sends a free, which the format stores as an allocation of size 0.
#[inline(always)]
pub fn freed(address: usize) {
    send_allocation(None, address, 0);
}

/// Sends a trace if `is_entering` is given, and otherwise a sample.
#[inline(never)]
fn send_stack(caller: &Caller, is_entering: Option<bool>) {
    let time = now();
    send(
        event::THREAD_STACK_OFFSET + 8 * MAX_STACK_DEPTH,
        |Reservation { buffer, owner, walker }| {
            let addresses = &mut buffer[event::THREAD_STACK_OFFSET..];
            let depth = walker.walk(caller, addresses, owner.recorder_is_syscap);
            event::encode_thread_stack(buffer, owner.origin(time), is_entering, depth)
        },
    );
}

#[inline(never)]
fn send_allocation(caller: Option<&Caller>, address: usize, size: usize) {
    let time = now();
    let max_depth = if caller.is_some() { MAX_STACK_DEPTH } else { 0 };
    send(
        event::ALLOCATION_STACK_OFFSET + 8 * max_depth,
        |Reservation { buffer, owner, walker }| {
            let addresses = &mut buffer[event::ALLOCATION_STACK_OFFSET..];
            let depth =
                caller.map_or(0, |caller| walker.walk(caller, addresses, owner.recorder_is_syscap));
            event::encode_allocation(buffer, owner.origin(time), address as u64, size as u64, depth)
        },
    );
}
