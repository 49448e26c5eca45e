//! Turns machine code into instructions, on any host.

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter, OpKind};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

const INVALID: &str = "(not an instruction)";

#[derive(Debug)]
pub struct Instruction {
    pub address: u64,
    pub len: u64,
    /// The assembly text, which has Intel's syntax on x86.
    pub text: String,
    /// The address to which the instruction branches, or which it reads relative to its own.
    pub target: Option<u64>,
}

/// Decodes `bytes`, which start at `address`. Returns `None` for an unknown architecture.
pub fn disassemble(architecture: &str, bytes: &[u8], address: u64) -> Option<Vec<Instruction>> {
    match architecture {
        "x86_64" => Some(x86(64, bytes, address)),
        "i686" => Some(x86(32, bytes, address)),
        "aarch64" => Some(aarch64(bytes, address)),
        _ => None,
    }
}

fn x86(bits: u32, bytes: &[u8], address: u64) -> Vec<Instruction> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    let mut instructions = Vec::new();
    for decoded in Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE) {
        let mut text = String::new();
        if decoded.is_invalid() {
            text += INVALID;
        } else {
            formatter.format(&decoded, &mut text);
        }
        let target = match decoded.op0_kind() {
            OpKind::NearBranch32 | OpKind::NearBranch64 => Some(decoded.near_branch_target()),
            _ => decoded.is_ip_rel_memory_operand().then(|| decoded.ip_rel_memory_address()),
        };
        let len = decoded.len() as u64;
        instructions.push(Instruction { address: decoded.ip(), len, text, target });
    }
    instructions
}

fn aarch64(bytes: &[u8], start: u64) -> Vec<Instruction> {
    let decoder = InstDecoder::default();
    let decode = |(index, word): (u64, &[u8])| {
        let address = start.wrapping_add(4 * index);
        let Ok(decoded) = decoder.decode(&mut U8Reader::new(word)) else {
            return Instruction { address, len: 4, text: INVALID.into(), target: None };
        };
        let mut text = decoded.to_string();
        let mut target = None;
        for operand in decoded.operands {
            if let Operand::PCOffset(distance) = operand {
                // `adrp` gives only the page of an address.
                let is_page = decoded.opcode == Opcode::ADRP;
                let base = if is_page { address & !0xFFF } else { address };
                let absolute = base.wrapping_add_signed(distance);
                text = text.replace(&operand.to_string(), &format!("{absolute:#x}"));
                target = (!is_page).then_some(absolute);
            }
        }
        Instruction { address, len: 4, text, target }
    };
    (0..).zip(bytes.chunks(4)).map(decode).collect()
}

#[cfg(test)]
mod tests {
    use super::disassemble;

    #[test]
    fn targets_are_absolute_on_both_architectures() {
        let decode = |architecture, bytes: &[u8]| {
            let instructions = disassemble(architecture, bytes, 0x1010).unwrap().into_iter();
            instructions.map(|it| (it.text, it.target)).collect::<Vec<_>>()
        };
        let expected = |rows: &[(&str, Option<u64>)]| {
            rows.iter().map(|&(text, target)| (text.to_owned(), target)).collect::<Vec<_>>()
        };
        assert_eq!(
            decode("x86_64", b"\x48\x01\xD8\x75\xFB\xE8\x00\x01\x00\x00"),
            expected(&[
                ("add rax, rbx", None),
                ("jne 0x1010", Some(0x1010)),
                ("call 0x111a", Some(0x111A))
            ])
        );
        let words = [0x8B01_0000_u32, 0x54FF_FFE1, 0x9400_0040, 0xB000_0000];
        assert_eq!(
            decode("aarch64", &words.map(u32::to_le_bytes).concat()),
            expected(&[
                ("add x0, x0, x1", None),
                ("b.ne 0x1010", Some(0x1010)),
                ("bl 0x1118", Some(0x1118)),
                ("adrp x0, 0x2000", None)
            ])
        );
    }
}
