//! State in a bucket. It is one numbered log, and the bucket's create-if-absent is the only agreement.

mod archive;
mod contact;
mod ledger;
mod log;
mod objects;
mod replica;
#[cfg(test)]
mod tests;

pub use archive::Archive;
pub use ledger::{Ask, Member, MemberId, Roll};
pub(super) use log::Log;
pub(super) use objects::Objects;
pub use replica::{OpenAsk, Replica};
