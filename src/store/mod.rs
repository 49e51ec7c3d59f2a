//! What Nagi keeps under `stateDir` or in a bucket: state, locks, history and logs.

mod backend;
mod bucket;
mod disk;
mod error;
pub mod history;
mod journal;
mod lock;
mod logs;
mod owner;
mod state;

pub use backend::Backend;
pub use bucket::{Archive, Ask, Member, MemberId, OpenAsk, Replica, Roll};
pub use error::StateError;
pub use lock::{AssetLock, Attempt};
pub use logs::{SyncLog, log_path};
pub use owner::{Claim, Owner, Ownership, Role};
pub use state::{Mark, State, Store};
