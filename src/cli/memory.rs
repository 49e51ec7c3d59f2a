//! A command wants memory quickly and then exits. A daemon should not keep what its compile and its waves have used.

/// mimalloc does without huge pages by turning them off for the process, and every sync would inherit that.
pub fn leave_huge_pages_to_children() {
    _ = rustix::thread::disable_transparent_huge_pages(false);
}

pub fn give_back_promptly() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    mimalloc::collect(true);
}
