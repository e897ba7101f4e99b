//! Signals. Gramine delivers them, but each passes through here first, so that no process ends unannounced.
#![allow(non_upper_case_globals)]

use core::arch::naked_asm;
use core::sync::atomic::Ordering::Relaxed;

use libc::*;

use crate::entry::{self, Frame};
use crate::memory::Address;
use crate::sync::{Lock, gate};
use crate::sys::{self, Errno, Result, gramine_call};
use crate::threads::Thread;
use crate::wire::{Message, call};
use crate::{calls, faults, link, processes, traps};

/// Linux's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

const SA_RESTORER: i32 = 0x0400_0000;
const UNSTOPPABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
const HARMLESS: u64 =
    bit(SIGCHLD) | bit(SIGURG) | bit(SIGWINCH) | bit(SIGCONT) | bit(SIGTSTP) | bit(SIGTTIN) | bit(SIGTTOU);
const FAULTS: u64 = bit(SIGSEGV) | bit(SIGBUS) | bit(SIGILL) | bit(SIGFPE);

/// What the tool asked for, by signal number.
static ACTIONS: Lock<[Action; 65]> = Lock::new([Action::of(SIG_DFL); 65]);

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

impl Action {
    const fn of(handler: usize) -> Self {
        Self { handler, flags: 0, restorer: 0, mask: 0 }
    }

    fn has(&self, flag: i32) -> bool {
        self.flags as i32 & flag != 0
    }

    /// Gives Gramine `first_handler`, unless the signal has no effect.
    fn install(self, signal: i32) {
        let own = Self {
            handler: first_handler as *const () as usize,
            flags: (SA_SIGINFO | SA_RESTORER | SA_ONSTACK) as u64,
            restorer: entry::tee_restorer as *const () as usize,
            mask: !0,
        };
        let real = match self.handler {
            _ if signal == SIGILL => own,
            SIG_IGN if FAULTS & bit(signal) == 0 => Self { handler: SIG_IGN, ..own },
            SIG_DFL if HARMLESS & bit(signal) != 0 => Self { handler: SIG_IGN, ..own },
            SIG_DFL | SIG_IGN => own,
            _ => {
                let flags = self.flags & (SA_RESTART | SA_ONSTACK) as u64 | (SA_SIGINFO | SA_RESTORER) as u64;
                Self { flags, restorer: self.restorer, ..own }
            }
        };
        // SAFETY: the action outlives the call.
        _ = unsafe { gramine_call!(SYS_rt_sigaction, signal, &raw const real, 0, 8) };
    }
}

/// Sets every signal as a new program finds it.
pub fn begin(ignored: u64) {
    // Gramine keeps the last program's alternate stack, whose memory has gone.
    let none = stack_t { ss_sp: core::ptr::null_mut(), ss_flags: SS_DISABLE, ss_size: 0 };
    // SAFETY: it outlives the call.
    _ = unsafe { gramine_call!(SYS_sigaltstack, &raw const none, 0) };
    for signal in (1..=64).filter(|&signal| UNSTOPPABLE & bit(signal) == 0) {
        replace(signal, Action::of(if ignored & bit(signal) != 0 { SIG_IGN } else { SIG_DFL }));
    }
}

fn replace(signal: i32, action: Action) {
    ACTIONS.with(|actions| {
        actions[signal as usize] = action;
        action.install(signal);
    });
}

pub fn ignored(thread: &Thread) -> u64 {
    let own =
        || ACTIONS.with(|all| (1..=64).filter(|&at| all[at as usize].handler == SIG_IGN).map(bit).sum());
    thread.borrowed.as_ref().map_or_else(own, |child| child.ignored)
}

pub fn set_action(thread: &mut Thread) -> Result {
    let [signal, new, old, ..] = thread.arguments();
    let (signal, new) = (signal as i32, Address(new).optional::<Action>());
    if !(1..=64).contains(&signal) || new.is_some() && UNSTOPPABLE & bit(signal) != 0 {
        return Err(Errno(EINVAL));
    }
    if let Some(child) = &mut thread.borrowed {
        Address(old).write(Action::of(if child.ignored & bit(signal) != 0 { SIG_IGN } else { SIG_DFL }));
        if let Some(new) = new {
            child.ignored =
                child.ignored & !bit(signal) | if new.handler == SIG_IGN { bit(signal) } else { 0 };
        }
        return Ok(0);
    }
    let earlier = ACTIONS.with(|actions| actions[signal as usize]);
    if let Some(new) = new {
        replace(signal, new);
        let reaps = |action: Action| action.handler == SIG_IGN || action.has(SA_NOCLDWAIT);
        if signal == SIGCHLD && reaps(new) != reaps(earlier) {
            link::ask(thread, Message::new(call::IGNORE_CHILDREN, &[reaps(new).into()]))?;
        }
    }
    Address(old).write(earlier);
    Ok(0)
}

/// The mask that the tool has set.
pub fn mask(thread: &mut Thread) -> &mut u64 {
    thread.borrowed.as_mut().map_or(&mut thread.registers.frame.mask, |child| &mut child.mask)
}

pub fn set_mask(thread: &mut Thread) -> Result {
    let [how, new, old, ..] = thread.arguments();
    let mask = mask(thread);
    let earlier = *mask & !UNSTOPPABLE;
    *mask = match (how as i32, Address(new).optional::<u64>()) {
        (_, None) => earlier,
        (SIG_BLOCK, Some(set)) => earlier | set,
        (SIG_UNBLOCK, Some(set)) => earlier & !set,
        (SIG_SETMASK, Some(set)) => set,
        _ => return Err(Errno(EINVAL)),
    };
    Address(old).write(earlier);
    Ok(0)
}

pub fn mask_while_waiting(thread: &Thread) -> u64 {
    let mut alternate = [0u64; 3];
    // SAFETY: there is room for a `stack_t`.
    _ = unsafe { gramine_call!(SYS_sigaltstack, 0, alternate.as_mut_ptr()) };
    let ([start, _, size], frame) = (alternate, &thread.registers.frame);
    // Gramine sees only the layer's stack, and would put a second handler on top of the one that is running.
    if (start..start + size).contains(&frame.rsp) { !0 } else { thread.waiting_mask.unwrap_or(frame.mask) }
}

pub fn raise(thread: &Thread, signal: i32) {
    _ = send_to_thread(thread, link::pid(thread).into(), sys::own_tid(), signal as u64);
}

pub fn send_to_thread(thread: &Thread, pid: u64, tid: u64, signal: u64) -> Result {
    let is_own = thread.borrowed.is_none() && pid as u32 == link::pid(thread);
    if !is_own || matches!(signal as i32, SIGKILL | SIGSTOP) {
        return link::ask(thread, Message::new(SYS_kill, &[pid, signal])).map(|_| 0);
    }
    let tid = if tid as u32 == pid as u32 { sys::own_pid() } else { tid };
    // SAFETY: it takes no pointer.
    unsafe { gramine_call!(SYS_tgkill, sys::own_pid(), tid, signal) }
}

/// The signal that ended a wait is pending again, and its handler runs as the call returns.
pub fn after_interruption(thread: &mut Thread, number: i64) {
    let action = ACTIONS.with(|actions| actions[thread.caught.load(Relaxed) as usize]);
    let frame = &mut thread.registers.frame;
    if let Some(mask) = thread.waiting_mask {
        thread.mask_after_handler = Some(core::mem::replace(&mut frame.mask, mask));
    }
    let never_restarts = matches!(
        number,
        SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_epoll_wait | SYS_epoll_pwait | call::SEM_WAIT
    );
    if action.has(SA_RESTART) && !never_restarts {
        frame.rax = number as u64;
        frame.rip = if is_trap(frame.rcx - 2) { frame.rcx - 2 } else { entry::tee_hook as *const () as u64 };
    }
}

fn is_trap(address: u64) -> bool {
    Address(address).bytes(1) == Ok(&traps::TRAP[..1]) && Address(address).bytes(2) == Ok(&traps::TRAP)
}

/// Jumps to the tool's handler, if `on_signal` names one, so that the stack looks as the tool expects.
#[unsafe(naked)]
extern "C" fn first_handler() {
    naked_asm!(
        "push rdi; push rsi; push rdx",
        "call {on_signal}",
        "pop rdx; pop rsi; pop rdi",
        "test rax, rax; jz 2f",
        "mov r11, rax; xor eax, eax; jmp r11",
        // A static tool's own restorer holds a trap, which the layer cannot take while it is running.
        "2: add rsp, 8; jmp {restorer}",
        on_signal = sym on_signal,
        restorer = sym entry::tee_restorer,
    )
}

extern "C" fn on_signal(signal: i32, information: &siginfo_t, interrupted: &mut Frame) -> usize {
    let thread = entry::current_thread();
    let is_fault = FAULTS & bit(signal) != 0 && information.si_code > 0;
    if is_fault && faults::is_spurious(signal, information, interrupted) {
        return 0;
    }
    // The helper blocks all signals, but a fault reaches it all the same.
    if thread.is_null() {
        processes::abort();
    }
    // SAFETY: the thread is hooked, and these two fields are atomic.
    let (is_inside, caught) = unsafe { (&(*thread).is_inside, &(*thread).caught) };
    if is_inside.load(Relaxed) {
        if is_fault {
            processes::abort();
        }
        caught.store(signal as u32, Relaxed);
        // SAFETY: it takes no pointer.
        _ = unsafe { gramine_call!(SYS_tgkill, sys::own_pid(), sys::own_tid(), signal) };
        return 0;
    }
    // SAFETY: the layer is not running on this thread, so nothing else refers to it.
    let thread = unsafe { &mut *thread };
    if signal == SIGILL && is_fault && is_trap(interrupted.rip) {
        interrupted.rcx = interrupted.rip + 2;
        return enter(thread, interrupted);
    }
    if is_fault {
        faults::doubt_unless_own(information, interrupted);
    }

    gate::enter();
    let action = ACTIONS.with(|actions| actions[signal as usize]);
    if action.has(SA_RESETHAND) {
        replace(signal, Action::of(SIG_DFL));
    }
    gate::leave();
    let mask = interrupted.mask | action.mask | if action.has(SA_NODEFER) { 0 } else { bit(signal) };
    interrupted.mask = thread.mask_after_handler.take().unwrap_or(interrupted.mask);
    match action.handler {
        SIG_IGN if !is_fault => 0,
        SIG_DFL if HARMLESS & bit(signal) != 0 => 0,
        SIG_DFL | SIG_IGN => {
            (interrupted.rax, interrupted.rdi) = (call::DIE as u64, signal as u64);
            interrupted.rsi = is_fault.into();
            enter(thread, interrupted)
        }
        handler => {
            // SAFETY: the mask outlives the call.
            _ = unsafe { gramine_call!(SYS_rt_sigprocmask, SIG_SETMASK, &raw const mask, 0, 8) };
            handler
        }
    }
}

/// Makes the handler return into the system call that the frame describes, without using the tool's stack.
fn enter(thread: &mut Thread, frame: &mut Frame) -> usize {
    if calls::PASSED.get(frame.rax as usize) == Some(&true) {
        frame.rip = sys::gramine() as u64;
    } else {
        thread.registers.frame.mask = core::mem::replace(&mut frame.mask, !0);
        frame.rip = entry::tee_enter_blocked as *const () as u64;
    }
    0
}
