//! The store as its users see it: handles, and the life of its directory.

mod backup;
mod changes;
mod directory;
mod handle;
mod identity;
mod install;
mod open;
mod options;
mod owner;
mod pipeline;
mod rebirth;
mod scan;
mod scopes;
mod takeover;
mod view;

pub use backup::Backup;
pub use changes::Change;
pub use handle::{Stats, Store};
pub use options::Options;
pub use owner::Owner;
pub use pipeline::Pipeline;
pub use scan::{Entry, Scan};
pub use scopes::ScopeInfo;
pub use takeover::Takeover;
pub use view::{Versioned, View};
