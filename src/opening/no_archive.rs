//! What stands in for `archive` in a build that cannot ship one.

use std::sync::Arc;

use fencekv_core::internal::Identity;

use crate::engine::commit::{Backlog, Engine};
use crate::engine::fence::ArchiveSetting;
use crate::engine::log::wal::Inspection;
use crate::engine::tables::Tables;
use crate::{ArchiveStatus, Error, Options, Result};

pub(crate) enum Archive {}

impl Archive {
    /// Refuses a store that has an archive, since its commits would be missing there.
    pub(crate) fn of_a_plain_store(
        _: &Options,
        _: &Identity,
        tables: &Arc<dyn Tables>,
        _: Inspection,
    ) -> Result<Option<Self>> {
        let Some(url) = ArchiveSetting::read(&mut &*tables.snapshot()?)?.url else {
            return Ok(None);
        };
        Err(Error::invalid(format_args!(
            "the store is archived to {url}, which needs a build with the feature log-s3; \
             `fencekv serve --no-archive` stops that"
        )))
    }

    pub(crate) fn backlog(&self) -> Arc<Backlog> {
        match *self {}
    }

    pub(crate) fn guard(&self, _: &Arc<Engine>) {
        match *self {}
    }

    pub(crate) fn status(&self) -> Box<dyn Fn() -> ArchiveStatus + Send + Sync> {
        match *self {}
    }

    pub(crate) fn close(self) -> Result<()> {
        match self {}
    }
}

impl Options {
    pub(crate) fn remember_archive(&self, _: &Arc<Engine>, _: &dyn Tables) -> Result<()> {
        Ok(())
    }
}
