//! The commands and their flags.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use fencekv_core::internal::Access;
use fencekv_core::protocol::{self, ExpectedFence, Install};

use super::bench::Bench;
use super::crashtest::Crashtest;
use super::demo::Demo;
use super::exit;
use super::globals::Globals;
use super::replication::NewLog;
use super::run::Run;
use super::serve::Serve;
use super::transfer::RestoreScope;
use super::watch::Watch;
use crate::{Batch, Claim, Generation, Grant, Incarnation, Position, Result, Until};

/// A key-value store in which a replaced owner cannot write
#[derive(Parser)]
#[command(name = "fencekv", version, after_help = exit::STATUSES, max_term_width = 100)]
pub(super) struct Cli {
    #[command(flatten)]
    pub(super) globals: Globals,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    #[command(flatten)]
    Files(FileCommand),
    #[command(flatten)]
    Store(StoreCommand),
    /// Copy the store as it is at one position
    Backup {
        /// A directory that is empty or does not exist, a named pipe, or - for standard output
        dest: PathBuf,
    },
    /// Print each commit of a scope that has a feed, as one JSON object a line
    Watch(Watch),
    /// Print a scope as JSON lines: its data, sequences, receipts, effects and mark
    ///
    /// --store can also name a backup.
    Export(InScope),
    /// Make a scope from standard input: an export, or the lines of `scan --json`
    Import {
        #[command(flatten)]
        at: InScope,
        /// If the scope exists, swap its contents in one step, and fence its owner
        #[arg(long)]
        replace: bool,
    },
    /// Keep the store open, and answer owners in other processes over HTTP
    Serve(Serve),
    /// Run a command as a scope's owner, and end it if it is replaced
    Run(Run),
    /// What `run` starts, to end its command if `run` itself is killed.
    #[command(hide = true)]
    RunWatchdog,
    /// Watch a replaced owner be refused, before and after a SIGKILL and a failover
    Demo(Demo),
    /// Measure fenced, durable writes on your own disk
    Bench(Bench),
    /// Crash a store again and again, and check every promise against what its clients saw
    Crashtest(Crashtest),
    /// What `make dist` runs.
    #[command(hide = true)]
    ManPages { dir: PathBuf },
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
        terms: TermsArgs,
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
        #[command(flatten)]
        terms: TermsArgs,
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
    #[command(after_help = super::apply::HELP)]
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
    /// Look at scopes, or create, revoke, retire, reincarnate, restore or drop one, or give it a feed
    #[command(subcommand)]
    Scope(ScopeCommand),
    /// List or change the public keys of a signed store
    #[command(subcommand)]
    PublicKeys(KeysCommand),
    /// List, add or remove a server's named keys; no restart is needed
    #[command(subcommand)]
    ApiKeys(ApiKeysCommand),
    /// List, set or remove limits on the scopes whose names start with a prefix
    #[command(subcommand)]
    Quota(QuotaCommand),
    /// Print the store's id, position and size, and what it has done since it was opened
    Stats,
    /// Give back now the disk space of what was deleted or dropped
    Compact,
}

/// Commands that work on files, with no open store.
#[derive(Subcommand)]
pub(super) enum FileCommand {
    /// Create the store that --store names, in a directory that is empty or does not exist
    ///
    /// Its authority is signed with --public-key, etcd with --etcd, and otherwise local.
    Init(super::init::Init),
    /// Move a store's log to etcd or object storage, so that other nodes can join; its tokens stay
    #[command(mut_arg("log", |it| it.required(true)))]
    Replicate {
        #[command(flatten)]
        log: NewLog,
    },
    /// Make the store that --store names from a backup, an archive or a log; no earlier token works in it
    Restore {
        /// A backup's directory or file, a named pipe or - for standard input; or an archive's or a log's directory or URL
        src: PathBuf,
        /// Stop at or before this position, this time (2030-01-31T12:00:00Z), or this long ago (10m)
        #[arg(long, value_name = "POSITION|TIME", value_parser = super::values::until)]
        until: Option<Until>,
        #[command(flatten)]
        jump: Jump,
    },
    /// Make a copied directory a new store, in place; no earlier token works in it
    Adopt {
        /// Keep its id and its tokens: it was copied while closed, and the original will never run again
        #[arg(long, conflicts_with = "jump")]
        moved: bool,
        #[command(flatten)]
        jump: Jump,
    },
    /// Read every checksum of a store, a backup, an archive or a log, and change nothing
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
    /// Print a new claim, with which a takeover can be sent again and still happen once
    Claim {
        /// The scope's name
        scope: String,
        /// The new owner's name, which a replaced owner is told
        #[arg(long, value_name = "NAME")]
        holder: String,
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
    /// List the scopes, each with an estimate of its size
    List {
        /// Only those whose names start with this
        #[arg(long, default_value = "", hide_default_value = true)]
        prefix: String,
        /// By name, or the largest first
        #[arg(long, value_enum, default_value = "name")]
        sort: ScopeOrder,
    },
    /// Print a scope's generation, holder, incarnation and size, its lease's time left and its waiters
    Show(InScope),
    /// List a scope's latest fence changes
    History(InScope),
    /// Make a scope with no owner, unless it exists, and show it
    ///
    /// With admin access, this also frees the name of a scope that was retired and dropped.
    Create(InScope),
    /// End the current generation for good
    Revoke(AdminArgs),
    /// End the current generation, and refuse every takeover and read, so that the scope can be moved
    Retire {
        #[command(flatten)]
        aim: AdminArgs,
        /// Where the scope moves, for refusals to name
        #[arg(long, value_name = "URL")]
        to: Option<String>,
    },
    /// Begin a new life: keep the data, and refuse every older token and grant
    ///
    /// The mark goes back to 0 if it is exhausted, or if the authority is not the local one.
    Reincarnate(AdminArgs),
    /// Swap a scope's contents for those in a backup or an archive, and fence its owner
    Restore(RestoreScope),
    /// Remove a scope and all its data
    Drop(AdminArgs),
    /// Give a scope a feed for `watch`, change how much that keeps, or remove it
    Feed {
        #[command(flatten)]
        at: InScope,
        /// Keep at least this many commits; 0 removes the feed
        #[arg(long, value_name = "N")]
        keep: u64,
        /// Or this many bytes of them, if that is less [default: 268435456]
        #[arg(long, value_name = "BYTES")]
        keep_bytes: Option<u64>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum ScopeOrder {
    Name,
    Bytes,
}

#[derive(Subcommand)]
pub(super) enum QuotaCommand {
    /// List the quotas, with what their scopes take
    List,
    /// Give a prefix these limits; its other limits stay
    #[command(group = clap::ArgGroup::new("limit").args(["bytes", "scopes", "watchers"]).required(true).multiple(true))]
    Set {
        /// What the scopes' names start with
        prefix: String,
        /// The sum of their sizes, such as 10GiB or 500MB
        #[arg(long, value_name = "SIZE", value_parser = super::values::size)]
        bytes: Option<u64>,
        /// How many there may be
        #[arg(long, value_name = "N")]
        scopes: Option<u64>,
        /// How many watchers may follow them
        #[arg(long, value_name = "N")]
        watchers: Option<u64>,
    },
    /// Remove a prefix's limits
    Remove {
        /// The prefix, as it was set
        prefix: String,
    },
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

#[derive(Subcommand)]
pub(super) enum ApiKeysCommand {
    /// List the keys, without their secrets
    List,
    /// Make a key, and print its secret, which cannot be shown again
    Add {
        /// What the log and the scopes' histories call it
        name: String,
        /// read; write, which can also own scopes; or admin
        #[arg(long, value_parser = PossibleValuesParser::new(["read", "write", "admin"]).try_map(|it| it.parse::<Access>()))]
        access: Access,
        /// Only this scope
        #[arg(long, conflicts_with = "prefix")]
        scope: Option<String>,
        /// Only the scopes whose names start with this, which ends in a separator such as /
        #[arg(long, value_name = "SCOPE-PREFIX")]
        prefix: Option<String>,
        /// When it stops working: after a time such as 90d, or at a date such as 2030-01-31 (UTC) or 2030-01-31T12:00:00+01:00
        #[arg(long, value_name = "TIME", value_parser = super::values::unix_ms)]
        expires: Option<u64>,
        /// Take the secret from this file, or - for standard input, and print nothing; the same key again changes nothing
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
    },
    /// Refuse a key from now on, and end its waits, watches, exports and backups
    Remove {
        /// The key's name
        name: String,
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
    #[arg(long, value_name = "NAME", required_unless_present = "claim")]
    holder: Option<String>,
    /// A claim from `claim`, in place of a new one: the same claim again is a retry
    #[arg(long, conflicts_with = "holder")]
    claim: Option<String>,
}

#[derive(Args)]
pub(super) struct TermsArgs {
    /// Only if the scope is still in this incarnation
    #[arg(long, value_name = "INCARNATION", requires = "if_mark")]
    if_incarnation: Option<Incarnation>,
    /// Only if the scope's mark is still this generation
    #[arg(long, value_name = "GENERATION", requires = "if_incarnation")]
    if_mark: Option<Generation>,
    /// A batch, as for `apply`, that commits together with the new mark or not at all
    #[arg(long, value_name = "JSON")]
    batch: Option<String>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("aim").args(["incarnation", "force"]).required(true))]
pub(super) struct AdminArgs {
    /// The scope's name
    pub(super) scope: String,
    /// Refuse unless the scope is still in this incarnation
    #[arg(long, requires = "generation")]
    pub(super) incarnation: Option<Incarnation>,
    /// Refuse unless the scope's mark is still this generation
    #[arg(long, requires = "incarnation")]
    pub(super) generation: Option<Generation>,
    /// Hit whichever incarnation and generation are current
    #[arg(long, conflicts_with = "generation")]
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
    /// A position from before the first attempt: a retry after the retention is then refused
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
    /// If a server loses the scan's snapshot and the scope has changed, go on at a later moment
    #[arg(long)]
    pub(super) across_commits: bool,
}

#[derive(Args)]
pub(super) struct Jump {
    /// How far positions and local marks move ahead [default: to the microseconds since 1970]
    #[arg(long, value_name = "N")]
    pub(super) jump: Option<u64>,
}

impl Claimant {
    pub(super) fn claim(&self) -> Result<Claim> {
        let Some(claim) = &self.claim else {
            return Claim::new(&self.scope, self.holder.as_deref().unwrap_or_default());
        };
        let claim: Claim = claim.parse()?;
        protocol::same_scope("claim", claim.scope(), &self.scope).map(|()| claim)
    }
}

impl TermsArgs {
    pub(super) fn install(&self, claim: Claim, grant: Option<Grant>) -> Result<Box<Install>> {
        let mut install = Install::new(claim, grant);
        install.seen = seen(self.if_incarnation, self.if_mark);
        if let Some(batch) = &self.batch {
            install.batch = Batch::from_json(batch)?.seal()?;
        }
        Ok(install)
    }
}

pub(super) fn seen(
    incarnation: Option<Incarnation>,
    mark: Option<Generation>,
) -> Option<ExpectedFence> {
    Some(ExpectedFence { incarnation: incarnation?, generation: mark? })
}
