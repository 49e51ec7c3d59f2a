//! A command wants memory quickly and then exits. A daemon should not keep what its compile and its waves have used.

pub fn give_back_promptly() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    mimalloc::collect(true);
}
