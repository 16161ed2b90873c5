//! Making a new store in a directory.

use std::collections::HashSet;
use std::path::Path;

use fencekv_core::internal::{Identity, KeyBytes, Link, Mutation};

use super::directory::{DirOperation, Directory};
use crate::engine::commit::apply_frame;
use crate::engine::fence::{Draft, Settings, keys};
use crate::engine::log::wal::Wal;
use crate::engine::tables::{Access, Tables};
use crate::{Error, Options, Position, Result, Scheme, StoreId};

impl Options {
    pub(crate) fn first_public_keys(&self) -> Vec<KeyBytes> {
        let mut seen = HashSet::new();
        self.first_keys.iter().map(|key| key.0).filter(|key| seen.insert(*key)).collect()
    }

    pub(crate) fn first_settings(&self) -> Result<(Scheme, Settings)> {
        let public_keys = self.first_public_keys();
        match self.policy.scheme() {
            _ if self.remembered.is_some() => {
                Err(Error::invalid("a new store cannot be a remembered one"))
            }
            None => {
                Err(Error::invalid("a new store needs an authority, not an administrative open"))
            }
            Some(Scheme::Signed) if public_keys.is_empty() => {
                Err(Error::invalid("a new signed store needs a public key"))
            }
            Some(scheme) => Ok((scheme, Settings { public_keys, ..Settings::default() })),
        }
    }

    pub(crate) fn create_in(
        &self,
        directory: &mut Directory,
        (scheme, settings): (Scheme, Settings),
    ) -> Result<()> {
        #[cfg(feature = "_shared-log")]
        let archive = self.first_archive_setting()?;
        let marker = directory.begin(DirOperation::Create)?;
        self.build(directory, &marker, scheme, Position::new(0), |tables, start| {
            let mut draft = Draft::default();
            draft.put_record(&keys::settings(), &settings);
            #[cfg(feature = "_shared-log")]
            archive.write(&mut draft);
            apply_frame(tables, draft.mutations().as_bytes(), start)
        })
    }

    /// Makes a store with a new id, whose last position is `start` and whose tables `fill` writes.
    pub(crate) fn build(
        &self,
        directory: &Directory,
        marker: &Path,
        scheme: Scheme,
        start: Position,
        fill: impl FnOnce(&dyn Tables, Link) -> Result<()>,
    ) -> Result<()> {
        let id = StoreId(self.components.entropy.secret()?);
        let start = Link::first(id, start);
        Wal::create(&directory.wal(id), start, self.wal_limit)?;

        let tables = self.open_tables(&directory.tables(), Access::Create)?;
        self.components.disk.make_private(&directory.tables());
        fill(&*tables, start)?;
        let identity = Identity::new(id, scheme);
        tables.apply(&mut [Mutation::Put { key: &keys::identity(), value: &identity.encode() }])?;
        tables.flush()?;
        tables.close();
        directory.finish_store(marker, &identity)
    }
}
