//! A library for `/etc/ld.so.preload` under Gramine, for what the layer cannot see.

// Every process loads and hashes this library, and `std` would make it thirty times as large.
#![cfg_attr(panic = "abort", no_std)]

#[cfg(panic = "abort")]
#[link(name = "c")]
unsafe extern "C" {}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: this takes no argument.
    unsafe { libc::abort() }
}

/// Calls glibc's function of this name.
macro_rules! real {
    ($name:literal, $type:ty, $($argument:expr),*) => {{
        use core::sync::atomic::{AtomicPtr, Ordering};
        static ADDRESS: AtomicPtr<libc::c_void> = AtomicPtr::new(core::ptr::null_mut());
        let mut address = ADDRESS.load(Ordering::Relaxed);
        if address.is_null() {
            address = libc::dlsym(libc::RTLD_NEXT, $name.as_ptr());
            ADDRESS.store(address, Ordering::Relaxed);
        }
        core::mem::transmute::<*mut libc::c_void, $type>(address)($($argument),*)
    }};
}

mod semaphores;
