//! Sets up the C library's allocator.

/// Has each large block go back to the system when it is freed. By default glibc keeps blocks of up to
/// 32 MB for reuse, and the lists that an analysis makes and drops then add a tenth to its peak.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no safe call sets the allocator's limits")]
    // SAFETY: it takes no pointer, and may be called at any time.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}
