//! Keeps a long-lived process's heap small.

/// Tunes `malloc` for a daemon whose threads seldom allocate at the same time. Call it before starting any
/// thread.
///
/// By default glibc gives each thread an arena, and keeps large blocks once it has seen one freed.
pub fn keep_heap_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer.
    unsafe {
        libc::malloc_trim(0);
    }
}
