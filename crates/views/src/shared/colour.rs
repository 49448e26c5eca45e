//! Chooses the colour of a function in a flame graph.

use syscap_profile::{Function, FunctionKind};

const KERNEL_HUE: u32 = 25;
const SCRIPT_HUE: u32 = 52;

/// The function's hue in degrees, or `None` for a marker such as `[truncated]`, which is grey.
///
/// Kernel code is orange and scripts are yellow. Native code gets one of 17 other hues, from a hash
/// of its library's name.
pub fn hue(function: &Function) -> Option<u32> {
    match function.kind() {
        FunctionKind::Marker => None,
        FunctionKind::Kernel => Some(KERNEL_HUE),
        FunctionKind::Script => Some(SCRIPT_HUE),
        FunctionKind::Native => Some(95 + hash(&function.library) % 17 * 14),
    }
}

fn hash(text: &str) -> u32 {
    text.bytes().fold(7, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}
