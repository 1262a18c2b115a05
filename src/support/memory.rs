//! Sets up the C library's allocator.

/// Gives free memory back to the system, and from now on each large block as it is freed. glibc keeps those of up to
/// 32 MB for reuse, and the lists that an analysis makes and drops then add a tenth to its peak.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no safe call sets the allocator's limits")]
    // SAFETY: they take no pointer, and may be called at any time.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::malloc_trim(0);
    }
}
