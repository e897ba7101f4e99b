//! Starts a program, as Linux would. Gramine starts only the layer, so the manifest need list no tool.

use alloc::vec::Vec;
use core::ops::Range;

use libc::*;

use crate::elf::{Program, SEGMENT_SIZE};
use crate::entry::{self, Registers};
use crate::mappings::{self, Reader};
use crate::memory::Address;
use crate::processes::{self, Arguments, abort};
use crate::sync::gate;
use crate::sys::{PAGE, gramine_call};
use crate::threads::Thread;
use crate::wire::{Message, SPARE_PID, call, failure};
use crate::{link, signals, spawner, stacks};

/// Stands in for thread-local storage where there is none. Compiled C reads its stack canary there.
pub static NO_TLS: [u64; 8] = [0; 8];
const ARCH_SET_FS: u64 = 0x1002;

struct Loaded {
    /// What was added to each address in the file.
    bias: u64,
    program: Program,
    interpreter: Option<Vec<u8>>,
}

/// # Safety
/// `stack` must be the stack pointer that the process began with, and all signals must be blocked.
pub unsafe fn start_program(stack: u64) -> ! {
    // SAFETY: nothing uses thread-local storage yet.
    _ = unsafe { gramine_call!(SYS_arch_prctl, ARCH_SET_FS, NO_TLS.as_ptr()) };
    let word = |index: usize| Address(stack).plus(index * 8).read::<u64>().unwrap_or(0);
    let arguments = Address(word(2)).text().ok().and_then(Arguments::parse);
    let (Some((mut pid, mut connection)), Ok(thread)) = (arguments, Thread::take(Registers::initial())) else {
        abort()
    };
    if pid == spawner::PID {
        (pid, connection) = Arguments::parse(spawner::run_apart(connection).text()).unwrap_or_else(|| abort());
    }
    thread.registers.frame.mask = !0;
    entry::hook(thread);
    gate::enter();
    let pid = if pid == SPARE_PID { spawner::await_order(&mut connection).0 } else { pid };
    let start = processes::begin(thread, pid, connection);
    let [_, _, mask, ignored, descriptor, _] = start.words;
    signals::begin(ignored);
    if ignored >> (SIGCHLD - 1) & 1 == 1 {
        _ = link::ask(thread, Message::new(call::IGNORE_CHILDREN, &[1]));
    }

    let top = stacks::top_for_program(stack).unwrap_or_else(|_| processes::fail(thread, failure::NO_PROCESS));
    let bad = || processes::fail(thread, failure::BAD_PROGRAM);
    let main = load(thread, descriptor).unwrap_or_else(bad);
    let interpreter = main.interpreter.as_ref().map(|named| {
        // The C library's loader is replaced by Gramine's build of it.
        let path = if named.ends_with(b"/ld-linux-x86-64.so.2") { &start.blobs[3] } else { named };
        let opened = link::ask(thread, Message::new(SYS_open, &[0, O_RDONLY as u64]).with(0, &path[..]));
        opened.ok().and_then(|opened| load(thread, opened.words[0])).unwrap_or_else(bad)
    });

    let after_environment = (4..).find(|&index| word(index) == 0).unwrap_or(0) + 1;
    let given = (after_environment..).step_by(2).map(|index| [word(index), word(index + 1)]);
    let mut facts: Vec<_> = given.take_while(|[kind, _]| *kind != AT_NULL).collect();
    let own = [
        [AT_PHDR, main.segments_address()],
        [AT_PHENT, SEGMENT_SIZE as u64],
        [AT_PHNUM, main.program.segments.len() as u64],
        [AT_ENTRY, main.entry()],
        [AT_BASE, interpreter.as_ref().map_or(0, |interpreter| interpreter.bias)],
    ];
    facts.retain(|[kind, _]| *kind != AT_EXECFN && own.iter().all(|[replaced, _]| kind != replaced));
    facts.extend(own);
    for [_, seed] in facts.iter().filter(|[kind, _]| *kind == AT_RANDOM) {
        // SAFETY: it names 16 bytes of the first stack, which a copy of the spawner has in common with the others.
        unsafe { gramine_call!(SYS_getrandom, *seed, 16) }.unwrap_or_else(|_| abort());
    }

    let frame = &mut thread.registers.frame;
    frame.rsp = build_stack(top, &start, facts);
    (frame.rip, frame.mask) = (interpreter.unwrap_or(main).entry(), mask);
    gate::leave();
    entry::resume(thread)
}

impl Loaded {
    fn entry(&self) -> u64 {
        self.bias.wrapping_add(self.program.entry)
    }

    fn segments_address(&self) -> u64 {
        let wanted = self.program.segments_offset;
        let mut loaded = self.program.segments.iter().filter(|segment| segment.kind == PT_LOAD);
        let holder =
            loaded.find(|segment| (segment.offset..segment.offset + segment.file_size).contains(&wanted));
        holder.map_or(0, |segment| self.bias.wrapping_add(segment.address + wanted - segment.offset))
    }
}

/// Closes the descriptor.
fn load(thread: &Thread, descriptor: u64) -> Option<Loaded> {
    let mut file = Reader::new(thread, descriptor, false, false).ok()?;
    let program = Program::read(|bytes, offset| file.read_at(bytes, offset).ok())?;
    let loaded = || program.segments.iter().filter(|segment| segment.kind == PT_LOAD);
    let low = loaded().map(|segment| segment.address).min()? & !(PAGE - 1);
    let span = loaded().map(|segment| segment.address + segment.memory_size).max()? - low;
    let (place, fixed) = if program.is_movable { (0, 0) } else { (low, MAP_FIXED_NOREPLACE) };
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | fixed;
    // SAFETY: it replaces nothing.
    let start = unsafe { gramine_call!(SYS_mmap, place, span, PROT_READ | PROT_WRITE, flags, -1i64) }.ok()?;
    let bias = start.wrapping_sub(low);

    for segment in loaded() {
        let address = bias.wrapping_add(segment.address);
        let memory = Address(address).room(segment.file_size as usize).ok()?;
        match segment.flags & PF_X {
            0 => drop(file.read_at(memory, segment.offset).ok()?),
            _ => file.read_code(memory, segment.offset).ok()?,
        }
        mappings::note_copy(address..address + segment.file_size);
    }
    for segment in loaded() {
        let Range { start, end } = segment.pages(bias);
        // SAFETY: the range lies in the new mapping.
        unsafe { gramine_call!(SYS_mprotect, start, end - start, segment.protection()) }.ok()?;
    }
    let interpreter = program.segments.iter().find(|segment| segment.kind == PT_INTERP).map(|segment| {
        let mut path = alloc::vec![0; segment.file_size.clamp(1, PATH_MAX as u64) as usize - 1];
        _ = file.read_at(&mut path, segment.offset);
        path
    });
    link::ask(thread, Message::new(SYS_close, &[descriptor])).ok()?;
    Some(Loaded { bias, program, interpreter })
}

/// Writes the arguments, the environment and the auxiliary vector below `top`, and returns their start.
fn build_stack(top: u64, start: &Message, facts: Vec<[u64; 2]>) -> u64 {
    let [argv, environment, path, ..] = &start.blobs;
    let strings = [argv, environment, path, &[0][..]].concat();
    let mut next = top - strings.len() as u64;
    _ = Address(next).put(&strings);
    let below = next;

    let mut words = Vec::from([argv.iter().filter(|&&byte| byte == 0).count() as u64]);
    for list in [argv, environment] {
        for string in list.split_inclusive(|&byte| byte == 0) {
            words.push(next);
            next += string.len() as u64;
        }
        words.push(0);
    }
    words.extend(facts.into_iter().flatten().chain([AT_EXECFN, next, AT_NULL, 0]));
    let bottom = (below - 8 * words.len() as u64) & !15;
    words.into_iter().enumerate().for_each(|(index, word)| Address(bottom).plus(8 * index).write(word));
    bottom
}
