//! Finds `syscall` instructions, which static programs and Go use, so that they can be brought to the layer.
//!
//! The same two bytes also occur inside other instructions and in constants, and changing those would change
//! a result. So a match counts only if what surrounds it is plainly code that makes a system call. One that
//! is missed goes to Gramine, which knows none of the job's files or descriptors.

use alloc::vec::Vec;

use yaxpeax_arch::{Decoder, LengthedInstruction, U8Reader};
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// Is no instruction, so it raises `SIGILL`.
pub const TRAP: [u8; 2] = [0x0f, 0x04];
/// Decoding from anywhere falls into step within a few instructions. These are the distances tried.
const RUN_UPS: [usize; 3] = [128, 143, 160];
/// How far back the instructions must be ones that a compiler writes.
const JUDGED: usize = 96;
/// How many instructions on either side may show the call's number or result in `rax`.
const NEARBY: usize = 8;

/// The offset of each `syscall` instruction.
pub fn find(code: &[u8]) -> Vec<usize> {
    let is_call = |&at: &usize| {
        let [Some(before), Some(_), Some(_)] =
            RUN_UPS.map(|run_up| leading_to(code, at.saturating_sub(run_up), at))
        else {
            return false;
        };
        let mut next = at + SYSCALL.len();
        let after = core::iter::from_fn(|| decode(code, next).inspect(|found| next += length(found)));
        before.into_iter().rev().take(NEARBY).chain(after.take(2)).any(|instruction| uses_rax(&instruction))
    };
    memchr::memmem::find_iter(code, &SYSCALL).filter(is_call).collect()
}

fn decode(code: &[u8], at: usize) -> Option<Instruction> {
    InstDecoder::default().decode(&mut U8Reader::new(code.get(at..)?)).ok()
}

fn length(instruction: &Instruction) -> usize {
    instruction.len().to_const() as usize
}

/// The instructions from `at` on, if one ends exactly at `end`.
fn leading_to(code: &[u8], mut at: usize, end: usize) -> Option<Vec<Instruction>> {
    let mut found = Vec::new();
    while at < end {
        match decode(code, at).filter(is_ordinary) {
            Some(instruction) => {
                at += length(&instruction);
                found.push(instruction);
            }
            None if at + JUDGED < end => at += 1,
            None => return None,
        }
    }
    (at == end).then_some(found)
}

#[rustfmt::skip]
fn is_ordinary(instruction: &Instruction) -> bool {
    use Opcode::*;
    !matches!(
        instruction.opcode(),
        IN | OUT | INS | OUTS | CLI | STI | CMC | IRET | IRETD | IRETQ | RETF | CALLF | JMPF | ENTER | XLAT | LAHF
            | SAHF | LOOP | LOOPZ | LOOPNZ | LODS | WAIT | RCL | RCR | POPF
    )
}

fn uses_rax(instruction: &Instruction) -> bool {
    let is_rax = |index| match instruction.operand(index) {
        Operand::Register { reg } => reg == RegSpec::rax() || reg == RegSpec::eax(),
        _ => false,
    };
    matches!(instruction.opcode(), Opcode::MOV | Opcode::MOVSXD | Opcode::XOR | Opcode::CMP | Opcode::TEST)
        && (0..instruction.operand_count()).any(is_rax)
}
