//! Counters: named values that change over time.

use std::fmt;

use crate::bytes::Bytes;
use crate::layout::{
    COUNTER_BYTES, COUNTER_CATEGORY_BYTES, COUNTER_DESCRIPTION_BYTES, COUNTER_GROUP_BYTES,
    COUNTER_NAME_BYTES, COUNTERS_PER_GROUP,
};
use crate::text::Text;

/// Identifies a counter within one capture: from 1 to 2²⁴ − 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterId(pub u32);

/// A counter's value, with its type.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum CounterValue {
    /// A whole number.
    Int(i64),
    /// A floating-point number.
    Float(f64),
}

/// A counter's value as frames store it. Only the counter's definition gives its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawCounterValue(pub(crate) u64);

impl RawCounterValue {
    /// Converts the value to the type of `first`, which is the value in the counter's definition.
    pub fn typed_like(self, first: CounterValue) -> CounterValue {
        match first {
            CounterValue::Int(_) => CounterValue::Int(self.0 as i64),
            CounterValue::Float(_) => CounterValue::Float(f64::from_bits(self.0)),
        }
    }
}

impl From<i64> for RawCounterValue {
    fn from(value: i64) -> Self {
        Self(value as u64)
    }
}

impl From<f64> for RawCounterValue {
    fn from(value: f64) -> Self {
        Self(value.to_bits())
    }
}

impl From<CounterValue> for RawCounterValue {
    fn from(value: CounterValue) -> Self {
        match value {
            CounterValue::Int(value) => value.into(),
            CounterValue::Float(value) => value.into(),
        }
    }
}

/// The definition of a counter.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Counter<'a> {
    /// The id that later values refer to.
    pub id: CounterId,
    /// The group that viewers draw the counter in. A capture keeps the first 31 bytes.
    pub category: Text<'a>,
    /// The counter's name within the category. A capture keeps the first 31 bytes.
    pub name: Text<'a>,
    /// What the counter measures. A capture keeps the first 51 bytes.
    pub description: Text<'a>,
    /// The initial value, which also fixes the counter's type.
    pub value: CounterValue,
}

impl<'a> Counter<'a> {
    /// A definition with no description. Take `id` from
    /// [`Writer::new_counter_id`](crate::Writer::new_counter_id).
    pub fn new(
        id: CounterId,
        category: &'a (impl AsRef<[u8]> + ?Sized),
        name: &'a (impl AsRef<[u8]> + ?Sized),
        value: CounterValue,
    ) -> Self {
        let category = Text(category.as_ref());
        let name = Text(name.as_ref());
        Self { id, category, name, description: Text(b""), value }
    }

    /// The same definition with a description.
    #[must_use]
    pub fn described(self, description: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { description: Text(description.as_ref()), ..self }
    }
}

/// The definitions in one frame.
#[derive(Clone)]
pub struct Counters<'a>(pub(crate) Bytes<'a>);

impl<'a> Iterator for Counters<'a> {
    type Item = Counter<'a>;

    fn next(&mut self) -> Option<Counter<'a>> {
        let entry = self.0.take(COUNTER_BYTES)?;
        let (id, kind) = entry.bit_fields(entry.u32(116)?, 32, 24);
        let zero = if kind == 1 { CounterValue::Float(0.0) } else { CounterValue::Int(0) };
        Some(Counter {
            id: CounterId(id),
            category: entry.fixed_text(0, COUNTER_CATEGORY_BYTES)?,
            name: entry.fixed_text(32, COUNTER_NAME_BYTES)?,
            description: entry.fixed_text(64, COUNTER_DESCRIPTION_BYTES)?,
            value: RawCounterValue(entry.u64(120)?).typed_like(zero),
        })
    }
}

/// The new values in one frame.
#[derive(Clone)]
pub struct CounterValues<'a> {
    groups: Bytes<'a>,
    slot: usize,
}

impl<'a> CounterValues<'a> {
    pub(crate) fn new(groups: Bytes<'a>) -> Self {
        Self { groups, slot: 0 }
    }
}

impl Iterator for CounterValues<'_> {
    type Item = (CounterId, RawCounterValue);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let group = self.groups.rest(self.slot / COUNTERS_PER_GROUP * COUNTER_GROUP_BYTES)?;
            let slot = self.slot % COUNTERS_PER_GROUP;
            let id = group.u32(4 * slot)?;
            self.slot += 1;
            if id != 0 {
                return Some((CounterId(id), RawCounterValue(group.u64(32 + 8 * slot)?)));
            }
        }
    }
}

impl fmt::Debug for Counters<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

impl fmt::Debug for CounterValues<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.clone()).finish()
    }
}
