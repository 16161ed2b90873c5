//! A row as the tables hold it.

/// A key and its value, in one allocation that the next row of a scan can use again.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Row {
    bytes: Vec<u8>,
    key_bytes: usize,
}

impl Row {
    pub fn new(key: &[u8], value: &[u8]) -> Self {
        Self { bytes: [key, value].concat(), key_bytes: key.len() }
    }

    #[inline]
    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        let bytes = key.len() + value.len();
        if self.bytes.capacity() < bytes {
            self.bytes = Vec::with_capacity(bytes);
        }
        self.bytes.clear();
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.key_bytes = key.len();
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.bytes[..self.key_bytes]
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.bytes[self.key_bytes..]
    }

    /// The bytes in its key and its value.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}
