//! Starts a program, as Linux would. Gramine starts only the layer, so the manifest need list no tool.

use alloc::vec::Vec;

use libc::*;

use crate::entry::{self, Registers};
use crate::first_stack::FirstStack;
use crate::image::{self, Image};
use crate::mappings::Reader;
use crate::memory::Address;
use crate::processes::{self, Arguments, abort};
use crate::sync::gate;
use crate::sys::gramine_call;
use crate::threads::Thread;
use crate::wire::{Message, SPARE_PID, call, failure};
use crate::{boot, link, signals, spawner, stacks};

/// Stands in for thread-local storage where there is none. Compiled C reads its stack canary there.
pub static NO_TLS: [u64; 8] = [0; 8];
const ARCH_SET_FS: u64 = 0x1002;

/// # Safety
/// `stack` must be the stack pointer that the process began with, and no signal may have a handler.
pub unsafe fn start_program(stack: u64) -> ! {
    // SAFETY: nothing uses thread-local storage yet.
    _ = unsafe { gramine_call!(SYS_arch_prctl, ARCH_SET_FS, NO_TLS.as_ptr()) };
    let stack = FirstStack(stack);
    let mut argv = stack.arguments();
    if argv.next() == Some(boot::FIRST_PROCESS.as_bytes()) {
        boot::start_runner(stack);
    }
    let arguments = argv.next().and_then(Arguments::parse);
    let (Some((mut pid, mut connection)), Ok(thread)) = (arguments, Thread::take(Registers::initial()))
    else {
        abort()
    };
    if pid == spawner::PID {
        (pid, connection) =
            Arguments::parse(spawner::run_apart(connection).text()).unwrap_or_else(|| abort());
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

    let top =
        stacks::top_for_program(stack.0).unwrap_or_else(|_| processes::fail(thread, failure::NO_PROCESS));
    let bad = || processes::fail(thread, failure::BAD_PROGRAM);
    let (main, named) = load(thread, descriptor).unwrap_or_else(bad);
    let interpreter = named.as_ref().map(|named| {
        // The C library's loader is replaced by Gramine's build of it.
        let path = if named.ends_with(b"/ld-linux-x86-64.so.2") { &start.blobs[3] } else { named };
        let opened = link::ask(thread, Message::new(SYS_open, &[0, O_RDONLY as u64]).with(0, &path[..]));
        opened.ok().and_then(|opened| load(thread, opened.words[0])).unwrap_or_else(bad).0
    });

    stack.describe(&main, main.entry(), interpreter.as_ref());
    let facts: Vec<_> = stack.facts().collect();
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

/// Also gives the name of its interpreter, and closes the descriptor.
fn load(thread: &Thread, descriptor: u64) -> Option<(Image, Option<Vec<u8>>)> {
    let mut file = Reader::new(thread, descriptor, false, false).ok()?;
    let image = image::load(|bytes, offset, is_code| {
        if is_code { file.read_code(bytes, offset) } else { file.read_at(bytes, offset) }.ok()
    })?;
    let interpreter =
        image.program.segments.iter().find(|segment| segment.kind == PT_INTERP).map(|segment| {
            let mut path = alloc::vec![0; segment.file_size.clamp(1, PATH_MAX as u64) as usize - 1];
            _ = file.read_at(&mut path, segment.offset);
            path
        });
    link::ask(thread, Message::new(SYS_close, &[descriptor])).ok()?;
    Some((image, interpreter))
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
