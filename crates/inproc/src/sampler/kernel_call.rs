//! Finds out which system call a thread has just returned from.
//!
//! The signal of a CPU timer arrives as the thread leaves the kernel. By then the call's result has replaced
//! its number on x86-64, and its first argument on AArch64.

use syscap_rt::agent::KernelLabel;
use syscap_rt::unwind::{AddressSpace, Registers};

use crate::stack::LoadedCode;
use crate::{call, sys};

/// A system call, with those of its registers that survive it.
pub struct FinishedCall {
    number: Option<u16>,
    first_argument: Option<u64>,
}

impl FinishedCall {
    /// Returns `None` unless the instruction before the interrupted one is a system call.
    #[cfg(target_arch = "x86_64")]
    pub fn find(registers: &Registers) -> Option<Self> {
        let [rax, _, rcx, _, _, rdi, ..] = registers.0;
        // The instruction leaves its return address in `rcx`. A call that will be restarted is rewound.
        let is_rewound = rcx == registers.pc().wrapping_add(2);
        if rcx != registers.pc() && !is_rewound {
            return None;
        }
        let number = match LoadedCode::default().code(rcx.wrapping_sub(7)..rcx)? {
            [.., 0x0F, 0x05] if is_rewound => u16::try_from(rax).ok(),
            // These are `mov eax, NUMBER` and `xor eax, eax`.
            &[0xB8, low, high @ 0..=3, 0, 0, 0x0F, 0x05] => Some(u16::from_le_bytes([low, high])),
            [.., 0x31, 0xC0, 0x0F, 0x05] => Some(0),
            [.., 0x0F, 0x05] => None,
            _ => return None,
        };
        Some(Self { number, first_argument: Some(rdi) })
    }

    /// Returns `None` unless the instruction before the interrupted one is a system call.
    #[cfg(target_arch = "aarch64")]
    pub fn find(registers: &Registers) -> Option<Self> {
        const SVC: &[u8] = &[0x01, 0x00, 0x00, 0xD4];
        let pc = registers.pc();
        let [_, _, _, _, _, _, _, _, number, ..] = registers.0;
        (LoadedCode::default().code(pc.wrapping_sub(4)..pc)? == SVC)
            .then(|| Self { number: u16::try_from(number).ok(), first_argument: None })
    }

    /// Describes the call. The name of its descriptor is read at once, since the program may close it next.
    pub fn label<'a>(&self, buffer: &'a mut [u8]) -> KernelLabel<'a> {
        let Some(number) = self.number.filter(|&number| number < 10_000) else {
            return KernelLabel::UnknownCall;
        };
        let len = self.first_argument.and_then(|fd| descriptor_name(fd, buffer)).unwrap_or(0);
        KernelLabel::Call { number, link: buffer.get(..len).unwrap_or_default() }
    }
}

fn descriptor_name(fd: u64, buffer: &mut [u8]) -> Option<usize> {
    let fd = u32::try_from(fd).ok().filter(|_| sys::has_only_recorders_filters())?;
    let path = sys::numbered_path(b"/proc/thread-self/fd/", fd, b"");
    // SAFETY: the path ends in a NUL, and the kernel writes at most the length of `buffer`.
    unsafe {
        call!(SYS_readlinkat, libc::AT_FDCWD, path.as_ptr(), buffer.as_mut_ptr(), buffer.len())
    }
    .ok()
}
