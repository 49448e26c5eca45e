//! The frames that a program sends, written in place and in the machine's own byte order.
//!
//! Each function takes room of at least the frame's greatest length, and returns the length that it
//! used. Room is not cleared first, so every field that a reader looks at is written.

const MARK_TYPE: u8 = 10;
/// The type of the frame that ends a ring.
pub const END: u8 = 0xFF;
/// The outermost address of a stack that is cut short. Only syscap's recorder knows it.
pub const TRUNCATED: u64 = 0xE000_0000_0000_0000;

/// Whether an address in a stack stands for code, and not for a name.
pub const fn is_code(address: u64) -> bool {
    address >> 57 != TRUNCATED >> 57
}

/// The length of a frame with no body.
pub const HEADER: usize = 24;
/// Where a mark's message starts.
pub const MARK: usize = 96;
/// Where a log's message starts.
pub const LOG: usize = 64;
/// The length of a frame that defines one counter.
pub const DEFINITION: usize = 160;
/// The length of a frame that sets one counter.
pub const VALUE: usize = 128;
/// Where the addresses of a sample or a trace start.
pub const THREAD_STACK: usize = 32;
/// Where the addresses of an allocation start.
pub const ALLOCATION: usize = 48;

/// What every frame starts with.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: i64,
    /// The process.
    pub pid: i32,
    /// The thread, for the frames that have one.
    pub tid: i32,
}

/// A mark whose message, `message` bytes long, is in place.
#[inline(always)]
pub fn mark(
    room: &mut [u8],
    origin: Origin,
    duration: i64,
    group: &[u8],
    name: &[u8],
    message: usize,
) -> usize {
    put(room, 24, &duration.to_ne_bytes());
    put_field::<24>(room, 32, group);
    put_field::<40>(room, 56, name);
    put(room, MARK + message, &[0]);
    finish(room, MARK_TYPE, origin, MARK + message + 1)
}

/// For the recorder: if `frame` is a mark, makes sure that its strings end and its reserved bytes
/// are zero, and that it has `pid` if that is given. Returns its process.
#[inline]
pub fn mend_mark(frame: &mut [u8], pid: Option<i32>) -> Option<i32> {
    (frame.len() > MARK && frame.get(16) == Some(&MARK_TYPE)).then_some(())?;
    let pid = pid.unwrap_or(i32::from_ne_bytes(*frame.get(4..)?.first_chunk()?));
    put(frame, 4, &pid.to_ne_bytes());
    put(frame, 17, &[0; 7]);
    for last in [55, MARK - 1, frame.len() - 1] {
        put(frame, last, &[0]);
    }
    Some(pid)
}

/// A log whose message, `message` bytes long, is in place.
#[inline]
pub fn log(room: &mut [u8], origin: Origin, severity: u16, domain: &[u8], message: usize) -> usize {
    put(room, 24, &u64::from(severity).to_ne_bytes());
    put_field::<32>(room, 32, domain);
    put(room, LOG + message, &[0]);
    finish(room, 12, origin, LOG + message + 1)
}

/// Defines the counter `id` by its category, name and description.
pub fn definition(
    room: &mut [u8],
    origin: Origin,
    id: u32,
    is_float: bool,
    words: [&[u8]; 3],
    bits: u64,
) -> usize {
    let [category, name, description] = words;
    put(room, 24, &1u64.to_ne_bytes());
    put_field::<32>(room, 32, category);
    put_field::<32>(room, 64, name);
    put_field::<52>(room, 96, description);
    put(room, 148, &(id | u32::from(is_float) << 24).to_ne_bytes());
    put(room, 152, &bits.to_ne_bytes());
    finish(room, 8, origin, DEFINITION)
}

/// Sets the counter `id`.
#[inline]
pub fn value(room: &mut [u8], origin: Origin, id: u32, bits: u64) -> usize {
    put(room, 24, &[0; VALUE - 24]);
    put(room, 24, &1u16.to_ne_bytes());
    put(room, 32, &id.to_ne_bytes());
    put(room, 64, &bits.to_ne_bytes());
    finish(room, 9, origin, VALUE)
}

/// A sample, or with `entering` a trace, whose `depth` addresses are in place.
pub fn thread_stack(
    room: &mut [u8],
    origin: Origin,
    entering: Option<bool>,
    depth: usize,
) -> usize {
    put(room, 24, &(depth as u16).to_ne_bytes());
    put(room, 26, &u16::from(entering == Some(true)).to_ne_bytes());
    put(room, 28, &origin.tid.to_ne_bytes());
    finish(room, if entering.is_some() { 16 } else { 2 }, origin, THREAD_STACK + 8 * depth)
}

/// An allocation, or with a size of 0 a free, whose `depth` addresses are in place.
pub fn allocation(room: &mut [u8], origin: Origin, address: u64, size: u64, depth: usize) -> usize {
    put(room, 24, &address.to_ne_bytes());
    put(room, 32, &size.to_ne_bytes());
    put(room, 40, &origin.tid.to_ne_bytes());
    put(room, 44, &(depth as u32).to_ne_bytes());
    finish(room, 14, origin, ALLOCATION + 8 * depth)
}

/// The last frame of a ring.
pub fn end(room: &mut [u8], origin: Origin) -> usize {
    finish(room, END, origin, HEADER)
}

#[inline]
pub(crate) fn finish(room: &mut [u8], kind: u8, origin: Origin, len: usize) -> usize {
    const NO_CPU: i16 = -1;
    let len = len.next_multiple_of(8);
    put(room, 0, &(len as u16).to_ne_bytes());
    put(room, 2, &NO_CPU.to_ne_bytes());
    put(room, 4, &origin.pid.to_ne_bytes());
    put(room, 8, &origin.time.to_ne_bytes());
    put(room, 16, &[kind, 0, 0, 0, 0, 0, 0, 0]);
    len
}

/// Copies `bytes` to `at`, if they fit.
#[inline]
pub fn put(room: &mut [u8], at: usize, bytes: &[u8]) {
    if let Some(place) = room.get_mut(at..at + bytes.len()) {
        place.copy_from_slice(bytes);
    }
}

#[inline(always)]
fn put_field<const SIZE: usize>(room: &mut [u8], at: usize, text: &[u8]) {
    put(room, at, &[0; SIZE]);
    put_text(room, at, cut(text, SIZE - 1));
}

/// As [`put`]. Most names are shorter than a call to `memcpy` is worth, so they move as two pieces
/// of a fixed size that overlap.
#[inline(always)]
pub fn put_text(room: &mut [u8], at: usize, text: &[u8]) {
    // The pieces are values, or the optimiser would join these copies into one call to `memcpy`.
    #[inline(always)]
    fn ends<const SIZE: usize>(place: &mut [u8], text: &[u8]) -> Option<()> {
        let (first, last) = (*text.first_chunk::<SIZE>()?, *text.last_chunk::<SIZE>()?);
        *place.first_chunk_mut()? = first;
        *place.last_chunk_mut()? = last;
        Some(())
    }
    let Some(place) = room.get_mut(at..at + text.len()) else { return };
    match text.len() {
        0..2 => _ = ends::<1>(place, text),
        2..4 => _ = ends::<2>(place, text),
        4..8 => _ = ends::<4>(place, text),
        8..16 => _ = ends::<8>(place, text),
        16..=32 => _ = ends::<16>(place, text),
        _ => put(place, 0, text),
    }
}

/// At most `limit` bytes of `text`, without splitting a UTF-8 character.
#[inline]
pub fn cut(text: &[u8], limit: usize) -> &[u8] {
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
            let (mut room, mut expected) = ([0; 48], [0; 48]);
            super::put_text(&mut room, 3, text.split_at(len).0);
            super::put(&mut expected, 3, text.split_at(len).0);
            assert_eq!(room, expected);
        }
    }
}
