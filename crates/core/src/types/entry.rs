//! What reads return.

use std::fmt;

use crate::Position;
use crate::types::row::Row;

/// A value with its version, for [`Condition::Version`](crate::Condition::Version).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Versioned {
    /// The value.
    pub value: Vec<u8>,
    /// The position of the key's last write.
    pub version: Position,
}

impl Versioned {
    #[doc(hidden)]
    pub fn new(value: Vec<u8>, version: Position) -> Self {
        Self { value, version }
    }
}

/// A key, its value and its version.
#[derive(Clone)]
pub struct Entry {
    /// The entry is the end of its key, and the start of its value.
    row: Row,
    key_start: usize,
    value_end: usize,
    version: Position,
}

impl Entry {
    #[doc(hidden)]
    pub fn new(key: &[u8], value: &[u8], version: Position) -> Self {
        Self { row: Row::new(key, value), key_start: 0, value_end: value.len(), version }
    }

    /// For a scan to read the next row into. It then calls `describe_row`.
    #[doc(hidden)]
    #[inline]
    pub fn row_mut(&mut self) -> &mut Row {
        &mut self.row
    }

    #[doc(hidden)]
    #[inline]
    pub fn describe_row(&mut self, key_start: usize, value_end: usize, version: Position) {
        self.key_start = key_start;
        self.value_end = value_end;
        self.version = version;
    }

    #[inline]
    pub(crate) fn empty() -> Self {
        Self { row: Row::default(), key_start: 0, value_end: 0, version: Position::default() }
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.row.key()[self.key_start..]
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.row.value()[..self.value_end]
    }

    /// The position of the key's last write.
    pub fn version(&self) -> Position {
        self.version
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (self.key(), self.value(), self.version) == (other.key(), other.value(), other.version)
    }
}

impl Eq for Entry {}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, value) = (self.key().escape_ascii(), self.value().escape_ascii());
        write!(f, "Entry(\"{key}\" = \"{value}\" at {})", self.version)
    }
}
