//! Where requests go.

use super::args::Globals;
use crate::wire::{self, Reply, Request};
use crate::{Result, Scheme, Store};

pub(super) struct Target(Store);

impl Target {
    pub(super) fn open(globals: &Globals) -> Result<Self> {
        let path = globals.store()?;
        let options = match Store::scheme_at(path)? {
            Scheme::Local => globals.options(),
            Scheme::Signed => globals.options().signed([]),
            Scheme::Outside(_) => globals.options().administrative(),
        };
        options.open(path).map(Self)
    }

    pub(super) fn execute(&self, request: Request) -> Result<Reply> {
        wire::execute(&self.0, request)
    }

    pub(super) fn is_directory(&self) -> bool {
        true
    }

    pub(super) fn close(self) -> Result<()> {
        self.0.close()
    }
}
