//! An allocator that needs no C library.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::null_mut;

use dlmalloc::{Allocator, Dlmalloc};

use crate::sync::Lock;
use crate::sys;

/// It unmaps nothing: Gramine crashes if memory goes away while another thread forks.
struct Pages;

// SAFETY: each region is fresh, zeroed and never taken back.
unsafe impl Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        sys::allocate(size as u64).map_or((null_mut(), 0, 0), |address| (address as *mut u8, size, 0))
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        sys::PAGE as usize
    }
}

static HEAP: Lock<Dlmalloc<Pages>> = Lock::new(Dlmalloc::new_with_allocator(Pages));

/// Must be the global allocator wherever the layer runs, since `malloc` itself makes system calls.
pub struct Heap;

// SAFETY: each method hands its own contract on.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.with(|heap| unsafe { heap.malloc(layout.size(), layout.align()) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.with(|heap| unsafe { heap.free(pointer, layout.size(), layout.align()) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        HEAP.with(|heap| unsafe { heap.realloc(pointer, layout.size(), layout.align(), size) })
    }
}
