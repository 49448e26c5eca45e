//! Encodes the capture frames that a program sends, in place and in native byte order.
//!
//! Each `encode_*` function takes a buffer that can hold the longest such capture frame, and
//! returns the length that it used. The buffer is not zeroed first, so the function writes every
//! field that a reader uses.

const MARK_TYPE: u8 = 10;
/// The group of a mark that says when and on which thread a `tracing` span ran. The mark has the span's name,
/// and its message is the start of the span's own mark, in nanoseconds.
pub const STRETCH_GROUP: &str = "syscap.stretch";

/// The type of the capture frame that ends a ring.
pub const END_TYPE: u8 = 0xFF;
/// The marker that takes the place of the outermost address in a truncated stack. Only syscap's
/// recorder understands it.
pub const TRUNCATED: u64 = 0xE000_0000_0000_0000;

/// Whether an address in a stack is a code address, rather than a label or a marker.
pub const fn is_code(address: u64) -> bool {
    address >> 57 != TRUNCATED >> 57
}

/// The length of a capture frame's header.
pub const HEADER_LEN: usize = 24;
/// The offset of a mark's message.
pub const MARK_MESSAGE_OFFSET: usize = 96;
/// The offset of a log's message.
pub const LOG_MESSAGE_OFFSET: usize = 64;
/// The length of a capture frame that defines one counter.
pub const COUNTER_DEFINITION_LEN: usize = 160;
/// The length of a capture frame that sets one counter.
pub const COUNTER_VALUE_LEN: usize = 128;
/// The offset of the stack in a sample or a trace.
pub const THREAD_STACK_OFFSET: usize = 32;
/// The offset of the stack in an allocation.
pub const ALLOCATION_STACK_OFFSET: usize = 48;

/// When a capture frame was produced, and by which thread.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: i64,
    /// The process id.
    pub pid: i32,
    /// The thread id, which only some types of capture frame store.
    pub tid: i32,
}

/// Encodes a mark. The caller has already written its message of `message_len` bytes.
#[inline(always)]
pub fn encode_mark(
    buffer: &mut [u8],
    origin: Origin,
    duration: i64,
    group: &[u8],
    name: &[u8],
    message_len: usize,
) -> usize {
    put(buffer, 24, &duration.to_ne_bytes());
    put_field::<24>(buffer, 32, group);
    put_field::<40>(buffer, 56, name);
    put(buffer, MARK_MESSAGE_OFFSET + message_len, &[0]);
    write_header(buffer, MARK_TYPE, origin, MARK_MESSAGE_OFFSET + message_len + 1)
}

/// Makes an untrusted mark valid: terminates its strings, zeroes its reserved bytes and, if `pid`
/// is given, overwrites its process id. Returns the mark's process id, or `None` if `frame` is not
/// a mark.
#[inline]
pub fn sanitize_mark(frame: &mut [u8], pid: Option<i32>) -> Option<i32> {
    if frame.len() <= MARK_MESSAGE_OFFSET || frame.get(16) != Some(&MARK_TYPE) {
        return None;
    }
    let pid = pid.unwrap_or(i32::from_ne_bytes(*frame.get(4..)?.first_chunk()?));
    put(frame, 4, &pid.to_ne_bytes());
    put(frame, 17, &[0; 7]);
    for last in [55, MARK_MESSAGE_OFFSET - 1, frame.len() - 1] {
        put(frame, last, &[0]);
    }
    Some(pid)
}

/// Encodes a log. The caller has already written its message of `message_len` bytes.
#[inline]
pub fn encode_log(
    buffer: &mut [u8],
    origin: Origin,
    severity: u16,
    domain: &[u8],
    message_len: usize,
) -> usize {
    put(buffer, 24, &u64::from(severity).to_ne_bytes());
    put_field::<32>(buffer, 32, domain);
    put(buffer, LOG_MESSAGE_OFFSET + message_len, &[0]);
    write_header(buffer, 12, origin, LOG_MESSAGE_OFFSET + message_len + 1)
}

/// Encodes the definition of counter `id`. `strings` are its category, name and description, and
/// `bits` is its initial value.
pub fn encode_counter_definition(
    buffer: &mut [u8],
    origin: Origin,
    id: u32,
    is_float: bool,
    strings: [&[u8]; 3],
    bits: u64,
) -> usize {
    let [category, name, description] = strings;
    put(buffer, 24, &1u64.to_ne_bytes());
    put_field::<32>(buffer, 32, category);
    put_field::<32>(buffer, 64, name);
    put_field::<52>(buffer, 96, description);
    put(buffer, 148, &(id | u32::from(is_float) << 24).to_ne_bytes());
    put(buffer, 152, &bits.to_ne_bytes());
    write_header(buffer, 8, origin, COUNTER_DEFINITION_LEN)
}

/// Encodes a new value of counter `id`.
#[inline]
pub fn encode_counter_value(buffer: &mut [u8], origin: Origin, id: u32, bits: u64) -> usize {
    put(buffer, 24, &[0; COUNTER_VALUE_LEN - 24]);
    put(buffer, 24, &1u16.to_ne_bytes());
    put(buffer, 32, &id.to_ne_bytes());
    put(buffer, 64, &bits.to_ne_bytes());
    write_header(buffer, 9, origin, COUNTER_VALUE_LEN)
}

/// Encodes a sample, or a trace if `entering` is given. The caller has already written the `depth`
/// addresses.
pub fn encode_thread_stack(
    buffer: &mut [u8],
    origin: Origin,
    entering: Option<bool>,
    depth: usize,
) -> usize {
    put(buffer, 24, &(depth as u16).to_ne_bytes());
    put(buffer, 26, &u16::from(entering == Some(true)).to_ne_bytes());
    put(buffer, 28, &origin.tid.to_ne_bytes());
    write_header(
        buffer,
        if entering.is_some() { 16 } else { 2 },
        origin,
        THREAD_STACK_OFFSET + 8 * depth,
    )
}

/// Encodes an allocation, or a free if `size` is 0. The caller has already written the `depth`
/// addresses.
pub fn encode_allocation(
    buffer: &mut [u8],
    origin: Origin,
    address: u64,
    size: u64,
    depth: usize,
) -> usize {
    put(buffer, 24, &address.to_ne_bytes());
    put(buffer, 32, &size.to_ne_bytes());
    put(buffer, 40, &origin.tid.to_ne_bytes());
    put(buffer, 44, &(depth as u32).to_ne_bytes());
    write_header(buffer, 14, origin, ALLOCATION_STACK_OFFSET + 8 * depth)
}

/// Encodes the last capture frame of a ring.
pub fn encode_end(buffer: &mut [u8], origin: Origin) -> usize {
    write_header(buffer, END_TYPE, origin, HEADER_LEN)
}

/// Writes the header of a capture frame of `len` bytes, and returns the padded length.
#[inline]
pub(crate) fn write_header(buffer: &mut [u8], kind: u8, origin: Origin, len: usize) -> usize {
    const NO_CPU: i16 = -1;
    let len = len.next_multiple_of(8);
    put(buffer, 0, &(len as u16).to_ne_bytes());
    put(buffer, 2, &NO_CPU.to_ne_bytes());
    put(buffer, 4, &origin.pid.to_ne_bytes());
    put(buffer, 8, &origin.time.to_ne_bytes());
    put(buffer, 16, &[kind, 0, 0, 0, 0, 0, 0, 0]);
    len
}

/// Copies `bytes` to offset `at`. Does nothing if they do not fit.
#[inline]
pub fn put(buffer: &mut [u8], at: usize, bytes: &[u8]) {
    if let Some(target) = buffer.get_mut(at..at + bytes.len()) {
        target.copy_from_slice(bytes);
    }
}

/// Writes `text` into a NUL-terminated field of `SIZE` bytes, truncating it if necessary.
#[inline(always)]
fn put_field<const SIZE: usize>(buffer: &mut [u8], at: usize, text: &[u8]) {
    put(buffer, at, &[0; SIZE]);
    put_text(buffer, at, truncate_utf8(text, SIZE - 1));
}

/// Like [`put`], but faster for short text. Most names are too short to justify a call to `memcpy`,
/// so they are copied as two overlapping blocks of a fixed size.
#[inline(always)]
pub fn put_text(buffer: &mut [u8], at: usize, text: &[u8]) {
    // The blocks are copied by value. Otherwise the optimiser would merge these copies into one
    // call to `memcpy`.
    #[inline(always)]
    fn copy_ends<const SIZE: usize>(target: &mut [u8], text: &[u8]) -> Option<()> {
        let first = *text.first_chunk::<SIZE>()?;
        let last = *text.last_chunk::<SIZE>()?;
        *target.first_chunk_mut()? = first;
        *target.last_chunk_mut()? = last;
        Some(())
    }
    let Some(target) = buffer.get_mut(at..at + text.len()) else { return };
    match text.len() {
        0..2 => _ = copy_ends::<1>(target, text),
        2..4 => _ = copy_ends::<2>(target, text),
        4..8 => _ = copy_ends::<4>(target, text),
        8..16 => _ = copy_ends::<8>(target, text),
        16..=32 => _ = copy_ends::<16>(target, text),
        _ => put(target, 0, text),
    }
}

/// Truncates `text` to at most `limit` bytes, without splitting a UTF-8 character.
#[inline]
pub fn truncate_utf8(text: &[u8], limit: usize) -> &[u8] {
    if text.len() <= limit {
        return text;
    }
    let starts_character = |at: &usize| text.get(*at).is_some_and(|byte| byte & 0xC0 != 0x80);
    let end = (limit.saturating_sub(3)..=limit).rev().find(starts_character);
    text.get(..end.unwrap_or(limit)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_of_every_length_is_copied_exactly() {
        let text: [u8; 40] = core::array::from_fn(|at| at as u8 + 1);
        for len in 0..=text.len() {
            let mut buffer = [0; 48];
            let mut expected = [0; 48];
            super::put_text(&mut buffer, 3, text.split_at(len).0);
            super::put(&mut expected, 3, text.split_at(len).0);
            assert_eq!(buffer, expected);
        }
    }
}
