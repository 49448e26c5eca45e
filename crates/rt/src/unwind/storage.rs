//! Fixed-size storage for gimli, which would otherwise allocate vectors.

use gimli::{
    EndianSlice, EvaluationStorage, NativeEndian, Piece, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindTableRow, Value,
};

/// Selects arrays as gimli's storage.
pub(super) struct FixedStorage;

/// The working memory in which gimli computes a [`Row`].
pub(super) type Scratch = UnwindContext<usize, FixedStorage>;
/// The unwind rules for one range of addresses.
pub(super) type Row = UnwindTableRow<usize, FixedStorage>;
pub(super) type Slice<'a> = EndianSlice<'a, NativeEndian>;

impl UnwindContextStorage<usize> for FixedStorage {
    type Rules = [(Register, RegisterRule<usize>); 40];
    type Stack = [Row; 4];
}

impl<'a> EvaluationStorage<Slice<'a>> for FixedStorage {
    type Stack = [Value; 8];
    type ExpressionStack = [(Slice<'a>, Slice<'a>); 0];
    type Result = [Piece<Slice<'a>>; 1];
}
