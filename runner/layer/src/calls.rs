//! Who answers each system call. One that is not named here fails with `ENOSYS`.
#![allow(non_upper_case_globals)]

use core::sync::atomic::Ordering::Relaxed;

use libc::*;

use crate::memory::Address;
use crate::sys::{self, Errno, Result};
use crate::threads::{self, Thread};
use crate::wire::{call, failure};
use crate::{boot, faults, forwarding, link, mappings, polling, processes, signals, transfer};

/// The calls that go straight to Gramine. None names a file, a descriptor or a process.
pub static PASSED: [bool; 512] = {
    #[rustfmt::skip]
    let numbers = [
        SYS_futex, SYS_set_tid_address, SYS_set_robust_list, SYS_arch_prctl, SYS_sched_yield, SYS_getcpu,
        SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sysinfo, SYS_getrandom,
        SYS_brk, SYS_mincore, SYS_mbind, SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall,
        SYS_time, SYS_gettimeofday, SYS_clock_gettime, SYS_clock_getres, SYS_nanosleep, SYS_clock_nanosleep,
        SYS_alarm, SYS_getitimer, SYS_setitimer, SYS_pause, SYS_sigaltstack,
        SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_rt_sigsuspend, SYS_rt_sigreturn,
    ];
    let (mut passed, mut index) = ([false; 512], 0);
    while index < numbers.len() {
        passed[numbers[index] as usize] = true;
        index += 1;
    }
    passed
};

/// Leaves the result in the thread's frame.
pub fn answer(thread: &mut Thread) {
    let number = thread.registers.frame.rax as i64;
    faults::tell_of_doubt(thread);
    let result = dispatch(thread, number);
    thread.registers.frame.rax = result.unwrap_or_else(|Errno(errno)| -i64::from(errno) as u64);
    if result == Err(Errno(EINTR)) {
        signals::after_interruption(thread, number);
    }
}

fn dispatch(thread: &mut Thread, number: i64) -> Result {
    let arguments = thread.arguments();
    let [first, second, third, fourth, ..] = arguments;
    match number {
        _ if boot::is_under_way() => boot::answer(number, arguments),

        SYS_read | SYS_pread64 | SYS_readv | SYS_preadv | SYS_recvfrom | SYS_recvmsg => {
            transfer::read(thread, number)
        }
        SYS_write | SYS_pwrite64 | SYS_writev | SYS_pwritev | SYS_sendto | SYS_sendmsg => {
            transfer::write(thread, number)
        }
        SYS_lseek => transfer::seek(thread),
        // Every tool falls back on reading and writing.
        SYS_sendfile | SYS_splice | SYS_vmsplice => Err(Errno(EINVAL)),
        SYS_poll | SYS_ppoll => polling::poll(thread, number),
        SYS_select | SYS_pselect6 => polling::select(thread, number),
        SYS_epoll_wait | SYS_epoll_pwait => polling::epoll(thread, number),

        SYS_mmap => mappings::map(thread),
        SYS_munmap => mappings::unmap(thread),
        SYS_mprotect => mappings::protect(thread),
        SYS_madvise => mappings::advise(thread),
        // The kernel looks at a shared mapping whenever its file is read.
        SYS_msync => Ok(0),

        SYS_rt_sigaction => signals::set_action(thread),
        SYS_rt_sigprocmask => signals::set_mask(thread),
        SYS_tkill => signals::send_to_thread(thread, link::pid(thread).into(), first, second),
        SYS_tgkill => signals::send_to_thread(thread, first, second, third),

        SYS_clone if first & CLONE_THREAD as u64 != 0 => threads::clone(thread),
        SYS_clone => processes::clone(thread, arguments),
        SYS_fork => processes::clone(thread, [0; 6]),
        SYS_vfork => processes::clone(thread, [(CLONE_VM | CLONE_VFORK) as u64, 0, 0, 0, 0, 0]),
        SYS_execve => processes::exec(thread, [AT_FDCWD as u64, first, second, third, 0, 0]),
        SYS_execveat => processes::exec(thread, arguments),
        SYS_exit | SYS_exit_group => {
            if number == SYS_exit && thread.borrowed.is_none() {
                threads::exit_unless_last(thread);
            }
            processes::exit(thread, (first & 0xff) << 8)
        }
        call::DIE if second != 0 => processes::fail(thread, failure::CRASH),
        call::DIE => processes::exit(thread, first),
        SYS_getpid => Ok(link::pid(thread).into()),
        SYS_gettid if sys::own_tid() == sys::own_pid() => Ok(link::pid(thread).into()),
        SYS_gettid => Ok(sys::own_tid()),

        SYS_getrlimit => limit(first, Address(0), Address(second)),
        SYS_setrlimit => limit(first, Address(second), Address(0)),
        SYS_prlimit64 => limit(second, Address(third), Address(fourth)),
        SYS_getpriority | SYS_setpriority => on_self(number, arguments, 1),
        SYS_sched_getaffinity
        | SYS_sched_setaffinity
        | SYS_sched_getparam
        | SYS_sched_setparam
        | SYS_sched_getscheduler
        | SYS_sched_setscheduler => on_self(number, arguments, 0),
        // An enclave cannot measure its processor time.
        SYS_getrusage => Address(second).put(&[0; size_of::<rusage>()]).map(|()| 0),
        SYS_prctl if first == PR_SET_NAME as u64 => Ok(0),
        _ => forwarding::forward(thread, number),
    }
}

/// Gramine knows this process by another number.
fn on_self(number: i64, mut arguments: [u64; 6], pid: usize) -> Result {
    if arguments[pid] as u32 == link::PID.load(Relaxed) {
        arguments[pid] = 0;
    }
    // SAFETY: these are the tool's own arguments.
    unsafe { sys::call(number, &arguments) }
}

fn limit(resource: u64, new: Address, old: Address) -> Result {
    if resource as u32 == RLIMIT_NOFILE {
        old.write([sys::descriptor_limit(); 2]);
        return Ok(0);
    }
    // SAFETY: these are the tool's own arguments.
    unsafe { sys::call(SYS_prlimit64, &[0, resource, new.0, old.0]) }
}
