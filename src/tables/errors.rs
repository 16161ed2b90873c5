//! RocksDB's errors as ours.

use std::path::{Path, PathBuf};

use rocksdb::ErrorKind;

use crate::Error;

/// RocksDB gives a kind and a sentence, so the file has to be found in the sentence.
pub(super) fn translate(dir: &Path, error: &rocksdb::Error) -> Error {
    let cause = error.to_string();
    let file = file_named_in(&cause).map_or_else(|| PathBuf::from(dir), |name| dir.join(name));
    let damage = match error.kind() {
        // The last two are what a mangled CURRENT, MANIFEST or table footer gives.
        ErrorKind::Corruption | ErrorKind::NotFound => true,
        ErrorKind::InvalidArgument | ErrorKind::NotSupported => true,
        _ => cause.contains("No such file"),
    };
    if damage { Error::Damaged { file, cause } } else { Error::Io { path: file, cause } }
}

fn file_named_in(sentence: &str) -> Option<&str> {
    let words = sentence.split(|c: char| !(c.is_ascii_alphanumeric() || c == '.' || c == '-'));
    let mut words = words.map(|word| word.trim_end_matches('.'));
    words.find(|word| word.ends_with(".sst") || word.starts_with("MANIFEST-") || *word == "CURRENT")
}
