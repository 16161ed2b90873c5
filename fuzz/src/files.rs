//! Recovery from a WAL or a witness that has been tampered with.
//!
//! A fuzzer never guesses a checksum, so some edits forge one, going by docs/format.md.

use fencekv::testing::Machine;
use fencekv::{Error, Options, Store, Token};
use serde::Deserialize;

const SEGMENT: &str = "/store/wal/00000000000000000001.wal";
const WITNESS: &str = "/store/witness";
/// After the two takeovers, at positions 1 and 2.
const WRITES: u8 = 6;

#[derive(Deserialize)]
enum Edit {
    Overwrite {
        at: u16,
        bytes: Vec<u8>,
    },
    Copy {
        from: u16,
        to: u16,
        length: u8,
    },
    Truncate(u16),
    /// A frame's body or a slot's fields, to be given right checksums.
    Forge(u8, Vec<u8>),
}

/// Writes a forgery, with its number, into a file of the store with this id.
type Forger = fn(&mut Vec<u8>, [u8; 16], u8, &[u8]);

pub fn wal(input: &[u8]) {
    recover(SEGMENT, forge_frame, input);
}

pub fn witness(input: &[u8]) {
    recover(WITNESS, forge_slot, input);
}

fn recover(file: &str, forge: Forger, input: &[u8]) {
    let machine = Machine::new(0);
    let options = machine.host(Options::new().wal_limit(16 << 10));
    let store = options.create("/store").unwrap();
    let id = u128::from_str_radix(&store.id().to_string(), 16).unwrap().to_be_bytes();
    let replaced = store.take_over("s", "a").unwrap().token().clone();
    let owner = store.take_over("s", "b").unwrap();
    (0..WRITES).for_each(|n| _ = owner.put([n], [n; 40]).unwrap());
    machine.restart();

    let mut forged = false;
    for edit in crate::items::<Edit>(input).take(8) {
        forged |= matches!(edit, Edit::Forge(..));
        machine.tamper(file, |bytes| apply(edit, bytes, id, forge)).unwrap();
    }
    let verified = options.verify("/store");
    let salvaged = options.salvage("/store", "/salvaged");
    match options.open("/store") {
        // Whoever can forge a checksum can write anything, and all that is asked is no panic.
        Ok(store) if forged => _ = (store.history("s"), store.take_over("s", "c")),
        Err(_) if forged => {}
        Ok(store) => assert_right(&store, &replaced, if file == WITNESS { WRITES } else { 0 }),
        Err(error) => {
            assert!(matches!(error, Error::Damaged { .. }), "{error}");
            assert!(verified.is_err() && !salvaged.unwrap().1.losses.is_empty());
        }
    }
}

/// The fence is there, and so are the first few writes: at least `least` of them.
fn assert_right(store: &Store, replaced: &Token, least: u8) {
    assert!(matches!(store.resume(replaced), Err(Error::Stale { .. })));
    let entries = store.view("s").unwrap().range(..).unwrap().map(Result::unwrap);
    let right = entries.zip(0..).map(|(entry, n)| {
        assert_eq!((entry.key(), entry.value()), (&[n][..], &[n; 40][..]));
    });
    assert!(right.count() >= least.into());
}

fn apply(edit: Edit, file: &mut Vec<u8>, id: [u8; 16], forge: Forger) {
    let within = |at: u16| usize::from(at) % (file.len() + 1);
    match edit {
        Edit::Overwrite { at, bytes } => overwrite(file, within(at), &bytes),
        Edit::Copy { from, to, length } => {
            let bytes: Vec<_> = file[within(from)..].iter().take(length.into()).copied().collect();
            overwrite(file, within(to), &bytes);
        }
        Edit::Truncate(at) => file.truncate(within(at)),
        Edit::Forge(number, bytes) => forge(file, id, number, &bytes),
    }
}

/// Adds a frame of `commits` commits after the last one.
fn forge_frame(file: &mut Vec<u8>, id: [u8; 16], commits: u8, body: &[u8]) {
    const MAGIC: &[u8] = b"\x9Cfkv";
    let mut segment = Vec::from_iter(file.chunks_exact(512).map(|it| &it[..508])).concat();
    let (mut offset, mut position, mut checksum) = (0, 0u64, crc32fast::hash(&id));
    while let Some(header) = segment.get(offset..offset + 44).filter(|it| it.starts_with(MAGIC)) {
        let word = |at: usize| u32::from_le_bytes(header[at..at + 4].try_into().unwrap());
        (position, checksum) = (u64::from(word(24)), word(40));
        offset = (offset + 44 + usize::from(word(4) as u16)).next_multiple_of(8);
    }
    let words = [checksum, crc32fast::hash(body)].map(u32::to_le_bytes).concat();
    let (length, time) = ((body.len() as u32).to_le_bytes(), [0; 8]);
    let last = (position + u64::from(commits)).to_le_bytes();
    let header = [MAGIC, &length, &position.to_le_bytes(), &words, &last, &time].concat();
    let place = [&id[..], &0u64.to_le_bytes(), &(offset as u64).to_le_bytes()].concat();
    let checksum = crc32fast::hash(&[&place[..], &header].concat()).to_le_bytes();
    overwrite(&mut segment, offset, &[&header, &checksum[..], body].concat());

    segment.resize(segment.len().next_multiple_of(508), 0);
    file.clear();
    for (payload, index) in segment.chunks(508).zip(0..) {
        let initial = u32::from_le_bytes(id[..4].try_into().unwrap()) ^ index;
        let mut hasher = crc32fast::Hasher::new_with_initial(initial);
        hasher.update(payload);
        file.extend([payload, &hasher.finalize().to_le_bytes()].concat());
    }
}

/// Changes the first of a slot's fields.
fn forge_slot(witness: &mut Vec<u8>, id: [u8; 16], slot: u8, fields: &[u8]) {
    let offset = usize::from(slot % 2) * 4096;
    witness.resize(8192, 0);
    overwrite(witness, offset, &fields[..fields.len().min(28)]);
    let checksum = crc32fast::hash(&[&id[..], &witness[offset..offset + 28]].concat());
    overwrite(witness, offset + 28, &checksum.to_le_bytes());
}

fn overwrite(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    file.resize(file.len().max(at + bytes.len()), 0);
    file[at..at + bytes.len()].copy_from_slice(bytes);
}

#[test]
fn a_forged_frame_is_taken_for_a_real_one() {
    let machine = Machine::new(0);
    let options = machine.host(Options::new());
    let store = options.create("/store").unwrap();
    let id = u128::from_str_radix(&store.id().to_string(), 16).unwrap().to_be_bytes();
    store.take_over("s", "a").unwrap();
    machine.restart();
    machine.tamper(SEGMENT, |segment| forge_frame(segment, id, 5, b"")).unwrap();
    assert_eq!(options.open("/store").unwrap().position().unwrap(), 6);
}

#[test]
fn a_salvage_ends_whatever_key_a_frame_has_put() {
    // A `Forge` edit of one commit, whose body puts an empty value.
    let forged_put = |key: &[u8]| {
        let length = key.len() as u8;
        [&[3, 1, length + 3, 0, length], key, &[0]].concat()
    };
    for length in 0..=10 {
        for byte in [0, 0xFF] {
            wal(&forged_put(&vec![byte; length]));
        }
    }
}
