//! A library for `/etc/ld.so.preload` under Gramine, which mends its faults for every tool.

/// Calls glibc's function of this name.
macro_rules! real {
    ($name:literal, $type:ty, $($argument:expr),*) => {{
        use std::sync::atomic::{AtomicPtr, Ordering};
        static ADDRESS: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
        let mut address = ADDRESS.load(Ordering::Relaxed);
        if address.is_null() {
            address = libc::dlsym(libc::RTLD_NEXT, $name.as_ptr());
            ADDRESS.store(address, Ordering::Relaxed);
        }
        std::mem::transmute::<*mut libc::c_void, $type>(address)($($argument),*)
    }};
}

mod close;
mod failure;
mod read;
mod rename;
mod times;
