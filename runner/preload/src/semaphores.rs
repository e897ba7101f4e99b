//! Named semaphores. The C library keeps them in memory that processes share, which enclaves cannot do.
//!
//! A named one is known by an odd address, which holds its number in the kernel. Others are the C library's.

use libc::*;

/// The numbers in `tee_layer::wire::call`.
const OPEN: c_long = 920;
const UNLINK: c_long = 921;
const WAIT: c_long = 922;
const POST: c_long = 923;
const VALUE: c_long = 924;
const FOREVER: i64 = -1;

fn number(semaphore: *mut sem_t) -> Option<usize> {
    (semaphore.addr() & 1 == 1).then_some(semaphore.addr() >> 3)
}

unsafe fn without_slashes(mut name: *const c_char) -> *const c_char {
    while unsafe { *name } == b'/' as c_char {
        name = name.wrapping_add(1);
    }
    name
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sem_open(name: *const c_char, flags: c_int, _: mode_t, value: c_uint) -> *mut sem_t {
    match unsafe { syscall(OPEN, without_slashes(name), flags, value) } {
        ..0 => SEM_FAILED,
        number => core::ptr::without_provenance_mut((number as usize) << 3 | 1),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sem_unlink(name: *const c_char) -> c_int {
    unsafe { syscall(UNLINK, without_slashes(name)) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn sem_close(_: *mut sem_t) -> c_int {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sem_post(semaphore: *mut sem_t) -> c_int {
    unsafe {
        match number(semaphore) {
            Some(number) => syscall(POST, number) as c_int,
            None => real!(c"sem_post", unsafe extern "C" fn(*mut sem_t) -> c_int, semaphore),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sem_getvalue(semaphore: *mut sem_t, value: *mut c_int) -> c_int {
    unsafe {
        match number(semaphore) {
            Some(number) => *value = syscall(VALUE, number) as c_int,
            None => return real!(c"sem_getvalue", unsafe extern "C" fn(_, _) -> c_int, semaphore, value),
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sem_trywait(semaphore: *mut sem_t) -> c_int {
    unsafe {
        let Some(number) = number(semaphore) else {
            return real!(c"sem_trywait", unsafe extern "C" fn(*mut sem_t) -> c_int, semaphore);
        };
        let result = syscall(WAIT, number, 0i64) as c_int;
        if result < 0 {
            *__errno_location() = EAGAIN;
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sem_wait(semaphore: *mut sem_t) -> c_int {
    unsafe {
        match number(semaphore) {
            Some(number) => syscall(WAIT, number, FOREVER) as c_int,
            None => real!(c"sem_wait", unsafe extern "C" fn(*mut sem_t) -> c_int, semaphore),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sem_timedwait(semaphore: *mut sem_t, until: *const timespec) -> c_int {
    unsafe { sem_clockwait(semaphore, CLOCK_REALTIME, until) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, until: *const timespec) -> c_int {
    let nanoseconds = |time: timespec| time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec);
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe {
        let Some(number) = number(semaphore) else {
            return real!(c"sem_clockwait", unsafe extern "C" fn(_, _, _) -> c_int, semaphore, clock, until);
        };
        clock_gettime(clock, &mut now);
        syscall(WAIT, number, nanoseconds(*until).saturating_sub(nanoseconds(now)).max(0)) as c_int
    }
}
