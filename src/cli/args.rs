//! The commands and their flags.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use super::{bench::Bench, crashtest::Crashtest, demo::Demo, exit};
use crate::wire::{self, Reader, Seen};
use crate::{Error, Generation, Incarnation, Position, Result, Token};

/// A key-value store in which a replaced owner cannot write
#[derive(Parser)]
#[command(name = "fencekv", version, after_help = exit::STATUSES, max_term_width = 100)]
pub(super) struct Cli {
    #[command(flatten)]
    pub(super) globals: Globals,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Globals {
    /// The store's directory
    #[arg(long, global = true, env = "FENCEKV_STORE", value_name = "DIR")]
    store: Option<PathBuf>,
    /// The owner's token, as `take-over`, `acquire` or `install` printed it
    // A string here, because clap would quote a malformed token in its error.
    #[arg(long, global = true, env = "FENCEKV_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    #[command(flatten)]
    Store(StoreCommand),
    #[command(flatten)]
    Files(FileCommand),
    /// Watch a replaced owner be refused, before and after a SIGKILL
    Demo(Demo),
    /// Measure fenced, durable writes on your own disk
    Bench(Bench),
    /// Crash a store again and again, and check every promise against what its clients saw
    Crashtest(Crashtest),
    /// Print a completion script for your shell
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

/// Commands that are requests to an open store.
#[derive(Subcommand)]
pub(super) enum StoreCommand {
    /// Become a scope's owner, whoever owns it now, and print the token
    TakeOver {
        #[command(flatten)]
        claimant: Claimant,
        #[command(flatten)]
        seen: SeenArgs,
    },
    /// Become a scope's owner with a lease, if it is free, and print the token
    ///
    /// Leases run in the process that has the store open. Against a directory, each command opens
    /// the store anew, which gives a held lease its full time again.
    Acquire {
        #[command(flatten)]
        claimant: Claimant,
        /// The lease's time to live, such as 10s
        #[arg(long, value_parser = humantime::parse_duration)]
        ttl: Duration,
        /// Wait until the scope is free
        #[arg(long)]
        wait: bool,
        /// Wait, but for this long at most
        #[arg(long, value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Install an outside authority's grant, and print the token
    Install {
        /// The grant, as `sign` printed it, or - to read it from standard input
        grant: String,
    },
    /// Start the lease's time over
    Renew(InScope),
    /// End the token's generation for good
    Release(InScope),
    /// Set a key's value, and print the receipt
    Put {
        #[command(flatten)]
        write: WriteArgs,
        /// The value
        #[arg(required_unless_present = "file", allow_negative_numbers = true)]
        value: Option<OsString>,
        /// Take the value from this file, byte for byte, or with - from standard input
        #[arg(long, conflicts_with = "value")]
        file: Option<PathBuf>,
        /// Only if the key has no value
        #[arg(long, conflicts_with_all = ["if_present", "if_value", "if_version"])]
        if_absent: bool,
    },
    /// Remove a key, and print the receipt
    Delete(WriteArgs),
    /// Print a key's value; fenced when given a token
    Get {
        #[command(flatten)]
        at: InScope,
        /// The key
        #[arg(allow_negative_numbers = true)]
        key: OsString,
    },
    /// Print a scope's entries in key order; fenced when given a token
    Scan(ScanArgs),
    /// Commit one JSON batch for each line of standard input, and answer each in order
    #[command(
        after_help = r#"A batch: {"op_id":"a1","ops":[{"put":{"key":"k","value":"v"}},{"delete":{"key":"j"}}]}"#
    )]
    Apply {
        #[command(flatten)]
        at: InScope,
        /// After one line fails, fail every later one, so that nothing commits past a hole
        #[arg(long)]
        stop_on_error: bool,
    },
    /// Tell whether the batch with an operation id has committed
    Outcome {
        #[command(flatten)]
        at: InScope,
        /// The operation id
        op_id: String,
        /// A position from before the first attempt, such as the one that `stats` printed
        #[arg(long, value_name = "POSITION")]
        since: Position,
    },
    /// Print the number that a stream has reached
    Sequence {
        #[command(flatten)]
        at: InScope,
        /// The stream's name
        stream: String,
    },
    /// List the effects that were begun and not resolved, with what may be done about each
    Effects(InScope),
    /// Look at scopes, or create, revoke, reincarnate or drop one
    #[command(subcommand)]
    Scope(ScopeCommand),
    /// List or change the public keys of a signed store
    #[command(subcommand)]
    Keys(KeysCommand),
    /// Print the store's id, position, size and counters
    Stats,
    /// Give back now the disk space of what was deleted or dropped
    Compact,
    /// Copy the store as it is at one position
    Backup {
        /// A directory that is empty or does not exist
        dest: PathBuf,
    },
}

/// Commands that work on files, with no open store.
#[derive(Subcommand)]
pub(super) enum FileCommand {
    /// Create a store in a directory that is empty or does not exist
    Init {
        /// Accept only grants signed with this key (repeat it for several)
        #[arg(long, value_name = "FILE")]
        public_key: Vec<PathBuf>,
    },
    /// Make a new store from a backup; no earlier token works in it
    Restore {
        /// The backup's directory
        src: PathBuf,
        #[command(flatten)]
        jump: Jump,
    },
    /// Read every checksum of a store or a backup, and change nothing
    Verify,
    /// Copy what can be trusted from a damaged store into a new one, and say what may be missing
    Salvage {
        /// A directory that is empty or does not exist
        dest: PathBuf,
        #[command(flatten)]
        jump: Jump,
    },
    /// Write a new private key to FILE, and its public key to FILE.pub
    Keygen {
        /// Where the private key goes; it must not exist
        file: PathBuf,
    },
    /// Print a signed grant
    Sign {
        #[command(flatten)]
        claimant: Claimant,
        /// The private key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// The scope's incarnation, from `scope create` or `scope show`
        #[arg(long)]
        incarnation: Incarnation,
        /// The generation to grant
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
        generation: u64,
    },
}

#[derive(Subcommand)]
pub(super) enum ScopeCommand {
    /// List the scopes
    List,
    /// Print a scope's generation, holder and incarnation
    Show(InScope),
    /// List a scope's latest fence changes
    History(InScope),
    /// Make a scope with no owner, unless it exists, and show it
    Create(InScope),
    /// End the current generation for good
    Revoke(Aimed),
    /// Begin a new life: keep the data, reset the mark, and refuse every older token and grant
    Reincarnate(Aimed),
    /// Remove a scope and all its data
    Drop(Aimed),
}

#[derive(Subcommand)]
pub(super) enum KeysCommand {
    /// Print the keys
    List,
    /// Accept grants signed with this key as well
    Add {
        /// The public key
        file: PathBuf,
    },
    /// Refuse grants signed with this key from now on
    Remove {
        /// The public key
        file: PathBuf,
    },
}

#[derive(Args)]
pub(super) struct InScope {
    /// The scope's name
    pub(super) scope: String,
}

#[derive(Args)]
pub(super) struct Claimant {
    /// The scope's name
    pub(super) scope: String,
    /// The new owner's name, which a replaced owner is told
    #[arg(long, value_name = "NAME")]
    pub(super) holder: String,
}

#[derive(Args)]
pub(super) struct SeenArgs {
    /// Refuse unless the scope is still in this incarnation
    #[arg(long, requires = "generation")]
    incarnation: Option<Incarnation>,
    /// Refuse unless the scope's mark is still this generation
    #[arg(long, requires = "incarnation")]
    generation: Option<Generation>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("aim").args(["incarnation", "force"]).required(true))]
pub(super) struct Aimed {
    /// The scope's name
    pub(super) scope: String,
    #[command(flatten)]
    pub(super) seen: SeenArgs,
    /// Hit whichever incarnation and generation are current
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub(super) struct WriteArgs {
    /// The scope's name
    pub(super) scope: String,
    /// The key
    #[arg(allow_negative_numbers = true)]
    pub(super) key: OsString,
    /// Name this write, so that sending it again changes nothing
    #[arg(long, value_name = "ID")]
    pub(super) op_id: Option<String>,
    /// A position from before the first attempt: a retry too late to recognise is then refused
    #[arg(long, value_name = "POSITION", requires = "op_id")]
    pub(super) since: Option<Position>,
    /// Only if the key has a value
    #[arg(long)]
    pub(super) if_present: bool,
    /// Only if the key has this value
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub(super) if_value: Option<OsString>,
    /// Only if the key has this version
    #[arg(long, value_name = "POSITION")]
    pub(super) if_version: Option<Position>,
}

#[derive(Args)]
pub(super) struct ScanArgs {
    /// The scope's name
    pub(super) scope: String,
    /// Only keys that start with this
    #[arg(long, conflicts_with_all = ["start", "end"])]
    pub(super) prefix: Option<OsString>,
    /// From this key on
    #[arg(long, value_name = "KEY")]
    pub(super) start: Option<OsString>,
    /// Up to but not including this key
    #[arg(long, value_name = "KEY")]
    pub(super) end: Option<OsString>,
    /// From the last key to the first
    #[arg(long)]
    pub(super) reverse: bool,
    /// At most this many entries
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<usize>,
}

#[derive(Args)]
pub(super) struct Jump {
    /// How far positions and local marks move ahead [default: 10^13]
    #[arg(long, value_name = "N")]
    pub(super) jump: Option<u64>,
}

impl SeenArgs {
    pub(super) fn seen(&self) -> Option<Seen> {
        Some(Seen { incarnation: self.incarnation?, generation: self.generation? })
    }
}

impl Globals {
    pub(super) fn store(&self) -> Result<&PathBuf> {
        self.store.as_ref().ok_or_else(|| Error::invalid("give --store, or set FENCEKV_STORE"))
    }

    pub(super) fn token(&self, scope: &str) -> Result<Token> {
        let missing = || Error::invalid("give --token, or set FENCEKV_TOKEN");
        wire::token_for(scope, self.token.as_ref().ok_or_else(missing)?.parse()?)
    }

    pub(super) fn reader(&self, scope: String) -> Result<Reader> {
        Reader::new(scope, self.token.as_deref().map(str::parse).transpose()?)
    }
}
