//! Named values that change over time.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use crate::collector::{self, CounterId};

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

/// A value that is drawn over time, such as the length of a queue. Any thread may set it.
///
/// The category and the name keep 31 bytes each, and the description 51.
pub struct Counter<T> {
    words: [Cow<'static, str>; 3],
    id: CounterId,
    number: PhantomData<T>,
}

impl<T: Number> Counter<T> {
    /// A counter for a `static`. It enters the capture when it is first set.
    pub const fn new(
        category: &'static str,
        name: &'static str,
        description: &'static str,
    ) -> Self {
        let words = [Cow::Borrowed(category), Cow::Borrowed(name), Cow::Borrowed(description)];
        Self { words, id: CounterId::new(), number: PhantomData }
    }

    /// A counter whose name is known only at run time.
    pub fn named(category: &str, name: &str, description: &str) -> Self {
        let words = [category, name, description].map(|word| word.to_owned().into());
        Self { words, id: CounterId::new(), number: PhantomData }
    }

    /// Records its value as of now.
    #[inline(always)]
    pub fn set(&self, value: T) {
        if crate::is_active() {
            let words = || self.words.each_ref().map(|word| word.as_bytes());
            collector::set_counter(&self.id, &words, T::IS_FLOAT, value.bits());
        }
    }
}

impl<T> fmt::Debug for Counter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [category, name, _] = &self.words;
        f.debug_struct("Counter").field("category", category).field("name", name).finish()
    }
}
