//! Named values that change over time.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use crate::client::{self, CounterId};

/// The types that a [`Counter`] can hold: `i64` and `f64`.
pub trait Number: sealed::Bits {}

impl Number for i64 {}
impl Number for f64 {}

mod sealed {
    pub trait Bits: Copy {
        const IS_FLOAT: bool;
        fn bits(self) -> u64;
    }

    impl Bits for i64 {
        const IS_FLOAT: bool = false;

        fn bits(self) -> u64 {
            self as u64
        }
    }

    impl Bits for f64 {
        const IS_FLOAT: bool = true;

        fn bits(self) -> u64 {
            self.to_bits()
        }
    }
}

/// A value that is plotted over time, such as the length of a queue. Any thread may set it.
///
/// The category and the name are truncated to 31 bytes each, and the description to 51.
pub struct Counter<T> {
    /// The category, the name and the description.
    strings: [Cow<'static, str>; 3],
    id: CounterId,
    number: PhantomData<T>,
}

impl<T: Number> Counter<T> {
    /// Creates a counter, usually for a `static`. It appears in the capture when it is first set.
    pub const fn new(
        category: &'static str,
        name: &'static str,
        description: &'static str,
    ) -> Self {
        let strings = [Cow::Borrowed(category), Cow::Borrowed(name), Cow::Borrowed(description)];
        Self { strings, id: CounterId::new(), number: PhantomData }
    }

    /// Creates a counter whose name is known only at run time.
    pub fn named(category: &str, name: &str, description: &str) -> Self {
        let strings = [category, name, description].map(|text| text.to_owned().into());
        Self { strings, id: CounterId::new(), number: PhantomData }
    }

    /// Records the counter's current value.
    #[inline(always)]
    pub fn set(&self, value: T) {
        if crate::is_active() {
            let strings = || self.strings.each_ref().map(|text| text.as_bytes());
            client::set_counter(&self.id, &strings, T::IS_FLOAT, value.bits());
        }
    }
}

impl<T> fmt::Debug for Counter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [category, name, _] = &self.strings;
        f.debug_struct("Counter").field("category", category).field("name", name).finish()
    }
}
