//! Finds the line of an instruction in a code object's table. An instruction that has no line of its own
//! gets that of the instruction before it.

#[derive(Clone, Copy)]
pub enum LineFormat {
    /// `co_lnotab`, up to Python 3.9: pairs of the distance to the next line's start, and a change of line.
    Increments,
    /// Python 3.10: pairs of a range's length and its change of line.
    Ranges,
    /// From Python 3.11 on: entries of variable length, whose first byte has the high bit set.
    Locations,
}

impl LineFormat {
    /// The line of the instruction at the byte `offset`.
    pub fn line_at(self, mut table: impl Iterator<Item = u8>, offset: i64, first_line: u32) -> u32 {
        let mut line = first_line;
        let mut end = 0;
        while end <= offset {
            let Some((len, change)) = self.next_entry(&mut table) else { break };
            end += len;
            if end <= offset || !matches!(self, Self::Increments) {
                line = line.wrapping_add_signed(change);
            }
        }
        // The first instruction of a module is on line 0.
        line.max(1)
    }

    /// Returns the bytes of code that the next entry covers, and its change of line.
    #[inline]
    fn next_entry(self, table: &mut impl Iterator<Item = u8>) -> Option<(i64, i32)> {
        const NO_LINE: i8 = -128;
        if !matches!(self, Self::Locations) {
            let len = table.next()?;
            let change = table.next()? as i8;
            let has_line = change != NO_LINE || matches!(self, Self::Increments);
            return Some((len.into(), if has_line { change.into() } else { 0 }));
        }
        let first = table.find(|byte| byte & 0x80 != 0)?;
        let change = match first >> 3 & 15 {
            kind @ 10..=12 => i32::from(kind) - 10,
            13 | 14 => signed_varint(table)?,
            _ => 0,
        };
        Some((2 * i64::from((first & 7) + 1), change))
    }
}

/// Reads six bits from each byte, lowest first. The lowest bit of the result is the sign.
fn signed_varint(table: &mut impl Iterator<Item = u8>) -> Option<i32> {
    let mut value = 0u32;
    for shift in (0..32).step_by(6) {
        let byte = table.next()?;
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            let magnitude = (value >> 1) as i32;
            return Some(if value & 1 == 0 { magnitude } else { -magnitude });
        }
    }
    None
}
