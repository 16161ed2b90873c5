//! The rows of a scan.

use super::Row;
use crate::Result;

pub(crate) trait RowSource: Send + Sync {
    /// Overwrites `row` with the next one, or returns false at the end. After that, or after an
    /// error, it is not called again.
    fn read(&mut self, row: &mut Row) -> Result<bool>;
}

/// A scan. It ends after its first error.
pub(crate) struct Rows(Option<Box<dyn RowSource>>);

impl Rows {
    pub(crate) fn new(source: impl RowSource + 'static) -> Self {
        Self(Some(Box::new(source)))
    }

    /// Like `next`, but uses the memory of `row` again. Returns false at the end.
    #[inline]
    pub(crate) fn read(&mut self, row: &mut Row) -> Result<bool> {
        let Some(source) = &mut self.0 else { return Ok(false) };
        let found = source.read(row);
        if !matches!(found, Ok(true)) {
            self.0 = None;
        }
        found
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        let mut row = Row::default();
        self.read(&mut row).map(|is_found| is_found.then_some(row)).transpose()
    }
}

impl<F: FnMut(&mut Row) -> Result<bool> + Send + Sync> RowSource for F {
    fn read(&mut self, row: &mut Row) -> Result<bool> {
        self(row)
    }
}
