//! Commands to an open store: each becomes a request, and its replies are printed.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use fencekv_core::internal::{Access, Mode, NamedKey, Scope};
use fencekv_core::protocol::{AdminOp, Bearer, Bounds, Command, Install, Key, Query, Reply, Shown};
use futures_lite::future::block_on;

use super::args::{
    AdminArgs, ApiKeysCommand, KeysCommand, QuotaCommand, ScanArgs, ScopeCommand, ScopeOrder,
    StoreCommand, WriteArgs, seen,
};
use super::exit::{CommandError, CommandResult};
use super::globals::Globals;
use super::output::Output;
use super::replies::print;
use super::target::{Purpose, Target};
use super::terminal::note;
use super::{apply, input};
use crate::{
    ApiKey, Backend, Batch, Condition, Error, Feed, Grant, Quota, Result, StoreHandle, Takeover,
};

const SHORTEST_PATIENCE: Duration = Duration::from_secs(1);

enum Request {
    Command(Command),
    /// A command whose reply would only repeat a secret.
    Silent(Command),
    /// With how long it may wait.
    TakeOver(Box<Install>, Duration),
    Query(Query),
    /// A scan that may go on from a later snapshot.
    AcrossCommits(Query),
    /// A list of scopes, which is sorted by size once all its pages are there.
    LargestFirst(Query),
    Apply {
        token: Bearer,
        stop_on_error: bool,
    },
}

pub(super) fn run(command: StoreCommand, globals: &Globals, out: &mut Output) -> CommandResult {
    // Malformed input is refused before the store is touched.
    let mut request = request(command, globals)?;
    // A server that does not answer must not hold `--timeout` up for the whole patience.
    let patience = match request {
        Request::TakeOver(_, wait) if !wait.is_zero() => {
            globals.patience.min(wait.max(SHORTEST_PATIENCE))
        }
        _ => globals.patience,
    };
    // The archive may know that a token was replaced, and `stats` tells of the archive.
    let purpose = match &request {
        Request::Query(Query::Stats | Query::Quotas) => Purpose::Writing,
        Request::Query(query) | Request::AcrossCommits(query) | Request::LargestFirst(query)
            if query.needs().0 == Access::Read && globals.token.is_none() =>
        {
            Purpose::Reading
        }
        _ => Purpose::Writing,
    };
    let target = Target::open(&globals.with_patience(patience), purpose)?;
    let done = match &target {
        Target::Directory(store) => {
            adjust_for_directory(&mut request, store);
            execute(store, request, out)
        }
        Target::Server(client) => execute(client, request, out),
    };
    let done = done.and(out.flush());
    target.close();
    done
}

/// Adapts a request for a store that this short-lived process opens alone, without a server.
fn adjust_for_directory(request: &mut Request, store: &crate::Store) {
    match request {
        Request::Command(Command::Renew { .. }) => {}
        Request::TakeOver(install, wait) if install.if_free => {
            // Nobody can release while we hold the directory, so only a lease is worth waiting for.
            if store.scope(install.claim.scope()).is_ok_and(|fence| fence.ttl.is_none()) {
                *wait = Duration::ZERO;
            }
        }
        _ => return,
    }
    note(
        "leases run only while the store is open, and each command on a directory gives a held \
         lease its full time again; use one long-lived opener, such as `fencekv serve`",
    );
}

fn execute(store: &StoreHandle<impl Backend>, request: Request, out: &mut Output) -> CommandResult {
    match request {
        Request::Command(command) => send(&store.0, command, out),
        Request::Silent(command) => {
            Ok(block_on(store.0.submit(command, Mode::Blocking.into(), Ok)).wait().map(drop)?)
        }
        Request::TakeOver(install, wait) => take_over(store, install, wait, out),
        Request::Query(query) => print_all_pages(query, out, |query| ask(&store.0, query)),
        Request::AcrossCommits(scan) => print_all_pages(scan, out, |scan| scan_on(&store.0, scan)),
        Request::LargestFirst(list) => print(largest_first(&store.0, list)?, out),
        Request::Apply { token, stop_on_error } => {
            apply::run(&store.unchecked(token.token()), stop_on_error, out)
        }
    }
}

fn send(store: &impl Backend, command: Command, out: &mut Output) -> CommandResult {
    let shown = Shown::of(&command);
    let is_write = matches!(command, Command::Write { .. });
    let is_release = matches!(command, Command::Release { .. });
    let if_nothing_changes = match command {
        Command::Trust { trusted: false, .. } | Command::RemoveApiKey { .. } => {
            Some("that key was not among the store's")
        }
        Command::Quota { limits: None, .. } => Some("that prefix had no quota"),
        _ => None,
    };
    let answer = block_on(store.submit(command, Mode::Blocking.into(), Ok)).wait();
    match block_on(shown.reply(answer, |query| store.query(query, Mode::Blocking)))? {
        Reply::Receipt(receipt) if is_write && out.as_json => {
            out.json(&apply::Answer::passed(receipt))
        }
        Reply::Receipt(_) if is_release && !out.as_json => Ok(()),
        Reply::Receipt(receipt) if receipt.repeat => {
            if let Some(warning) = if_nothing_changes {
                note(warning);
            }
            out.record(&receipt)
        }
        reply => print(reply, out),
    }
}

/// Tries once without waiting, so that the user is told who holds the scope.
fn take_over(
    store: &StoreHandle<impl Backend>,
    install: Box<Install>,
    wait: Duration,
    out: &mut Output,
) -> CommandResult {
    let win = |wait| block_on(store.win(install.clone(), wait, Mode::Blocking));
    let owner = match win(if out.as_json { wait } else { Duration::ZERO }) {
        Err(held @ Error::LeaseHeld { .. }) if !out.as_json && !wait.is_zero() => {
            note(&format!("waiting: {held}"));
            win(wait)?
        }
        answer => answer?,
    };
    print(Reply::owned(owner.token().clone(), owner.receipt()), out)
}

fn ask(store: &impl Backend, query: Query) -> Result<Reply> {
    block_on(store.query(query, Mode::Blocking))
}

fn scan_on(store: &impl Backend, mut scan: Query) -> Result<Reply> {
    match (ask(store, scan.clone()), &mut scan) {
        (Err(Error::Conflict { .. }), Query::Scan { cursor: cursor @ Some(_), .. }) => {
            note("the server has dropped the scan's snapshot; the rest comes from a newer one");
            *cursor = None;
            ask(store, scan)
        }
        (answer, _) => answer,
    }
}

fn largest_first(store: &impl Backend, list: Query) -> Result<Reply> {
    let (mut all, mut next) = (Vec::new(), Some(list));
    while let Some(query) = next {
        let reply = ask(store, query.clone())?;
        next = query.next_page(&reply);
        let Reply::Scopes { scopes, .. } = reply else { return Err(Reply::unexpected()) };
        all.extend(scopes);
    }
    all.sort_by_key(|scope| std::cmp::Reverse(scope.bytes));
    Ok(Reply::Scopes { scopes: all, after: None })
}

fn print_all_pages(
    mut query: Query,
    out: &mut Output,
    ask: impl Fn(Query) -> Result<Reply>,
) -> CommandResult {
    loop {
        let reply = ask(query.clone())?;
        if let (Query::Get { keys, .. }, Reply::Found { entries }) = (&query, &reply)
            && entries.iter().all(Option::is_none)
        {
            return Err(CommandError::NoSuchKey(keys[0].0.clone()));
        }
        let next = query.next_page(&reply);
        print(reply, out)?;
        let Some(next) = next else { return Ok(()) };
        query = next;
    }
}

fn request(command: StoreCommand, globals: &Globals) -> Result<Request> {
    let (query, send) = (Request::Query, Request::Command);
    Ok(match command {
        StoreCommand::TakeOver { claimant, terms } => {
            Request::TakeOver(terms.install(claimant.claim()?, None)?, Takeover::IMPORT_WAIT)
        }
        StoreCommand::Acquire { claimant, ttl, wait, timeout } => {
            let install =
                Install { ttl: Some(ttl), if_free: true, ..*Install::new(claimant.claim()?, None) };
            let wait = timeout.unwrap_or(if wait { Duration::MAX } else { Duration::ZERO });
            Request::TakeOver(install.into(), wait)
        }
        StoreCommand::Install { grant, terms } => {
            let grant: Grant =
                if grant == "-" { input::read_text("-".as_ref())? } else { grant }.parse()?;
            Request::TakeOver(
                terms.install(grant.token().claim().clone(), Some(grant))?,
                Duration::ZERO,
            )
        }
        StoreCommand::Renew(at) => send(Command::Renew { token: globals.token(&at.scope)? }),
        StoreCommand::Release(at) => send(Command::Release { token: globals.token(&at.scope)? }),

        StoreCommand::Put { write: args, value, file, if_absent } => {
            let value = match file {
                Some(file) => input::read_value(&file)?,
                None => value.unwrap_or_default().into_vec(),
            };
            send(write(args, if_absent, |batch, key| _ = batch.put(key, value), globals)?)
        }
        StoreCommand::Delete(args) => {
            send(write(args, false, |batch, key| _ = batch.delete(key), globals)?)
        }
        StoreCommand::Apply { at, stop_on_error } => {
            Request::Apply { token: globals.token(&at.scope)?, stop_on_error }
        }
        StoreCommand::Outcome { at, op_id, since } => {
            send(Command::Outcome { token: globals.token(&at.scope)?, op_id, since })
        }

        StoreCommand::Get { at, key } => query(Query::Get {
            reader: globals.reader(&at.scope)?,
            keys: vec![Key(key.into_vec())],
        }),
        StoreCommand::Scan(ScanArgs {
            scope,
            prefix,
            start,
            end,
            reverse,
            limit,
            across_commits,
        }) => {
            let [prefix, start, end] = [prefix, start, end].map(|key| key.map(OsString::into_vec));
            let bounds = Bounds::new(prefix, start, end);
            let scan = Query::Scan {
                reader: globals.reader(&scope)?,
                bounds,
                reverse,
                limit,
                cursor: None,
            };
            if across_commits { Request::AcrossCommits(scan) } else { query(scan) }
        }
        StoreCommand::Sequence { at, stream } => {
            query(Query::Sequence { reader: globals.reader(&at.scope)?, stream })
        }
        StoreCommand::Effects(at) => {
            query(Query::Effects { reader: globals.reader(&at.scope)?, after: None })
        }

        StoreCommand::Scope(command) => scope_request(command)?,
        StoreCommand::PublicKeys(KeysCommand::List) => query(Query::PublicKeys),
        StoreCommand::PublicKeys(KeysCommand::Add { file }) => {
            send(Command::Trust { key: input::public_key(&file)?, trusted: true })
        }
        StoreCommand::PublicKeys(KeysCommand::Remove { file }) => {
            send(Command::Trust { key: input::public_key(&file)?, trusted: false })
        }
        StoreCommand::ApiKeys(ApiKeysCommand::List) => query(Query::ApiKeys),
        StoreCommand::ApiKeys(ApiKeysCommand::Add {
            name,
            access,
            scope,
            prefix,
            expires,
            key_file,
        }) => {
            let key = NamedKey { name, access, prefix, scope, expires_unix_ms: expires };
            key.check()?;
            let add =
                |secret: ApiKey| Command::AddApiKey { key: key.into(), secret: secret.to_string() };
            match key_file {
                Some(file) => Request::Silent(add(input::read_text(&file)?
                    .parse()
                    .map_err(input::in_file(&file))?)),
                None => send(add(ApiKey::generate()?)),
            }
        }
        StoreCommand::ApiKeys(ApiKeysCommand::Remove { name }) => {
            send(Command::RemoveApiKey { name })
        }
        StoreCommand::Quota(QuotaCommand::List) => query(Query::Quotas),
        StoreCommand::Quota(QuotaCommand::Set { prefix, bytes, scopes, watchers }) => {
            let mut limits = Quota::default();
            (limits.bytes, limits.scopes, limits.watchers) = (bytes, scopes, watchers);
            send(Command::Quota { prefix, limits: Some(limits), keeps_others: true })
        }
        StoreCommand::Quota(QuotaCommand::Remove { prefix }) => {
            send(Command::Quota { prefix, limits: None, keeps_others: false })
        }
        StoreCommand::Stats => query(Query::Stats),
        StoreCommand::Compact => query(Query::Compact),
    })
}

fn scope_request(command: ScopeCommand) -> Result<Request> {
    let operate = |verb, AdminArgs { scope, incarnation, generation, .. }| {
        let seen = seen(incarnation, generation).map(Box::new);
        Scope::new(&scope).map(|scope| Request::Command(Command::Operate { verb, scope, seen }))
    };
    Ok(match command {
        ScopeCommand::List { prefix, sort } => {
            let list = Query::Scopes { prefix, after: None };
            if sort == ScopeOrder::Bytes {
                Request::LargestFirst(list)
            } else {
                Request::Query(list)
            }
        }
        ScopeCommand::Show(at) => Request::Query(Query::Scope { scope: Scope::new(&at.scope)? }),
        ScopeCommand::History(at) => {
            Request::Query(Query::History { scope: Scope::new(&at.scope)? })
        }
        ScopeCommand::Create(at) => {
            Request::Command(Command::Create { scope: Scope::new(&at.scope)?, revives: true })
        }
        ScopeCommand::Revoke(args) => operate(AdminOp::Revoke, args)?,
        ScopeCommand::Retire { aim, to } => operate(AdminOp::Retire(to), aim)?,
        ScopeCommand::Feed { at, keep, keep_bytes } => {
            let feed = keep_bytes.into_iter().fold(Feed::keep(keep), Feed::keep_bytes);
            Request::Command(Command::Feed { scope: Scope::new(&at.scope)?, feed })
        }
        ScopeCommand::Reincarnate(args) => operate(AdminOp::Reincarnate, args)?,
        ScopeCommand::Drop(args) => operate(AdminOp::Drop, args)?,
        ScopeCommand::Restore(_) => return Err(Reply::unexpected()),
    })
}

fn write(
    args: WriteArgs,
    if_absent: bool,
    change: impl FnOnce(&mut Batch, &[u8]),
    globals: &Globals,
) -> Result<Command> {
    let WriteArgs { scope, key, op_id, since, if_present, if_value, if_version } = args;
    let (key, mut batch) = (key.into_vec(), Batch::new());
    if let Some(id) = op_id {
        batch.op_id(id);
    }
    if let Some(position) = since {
        batch.since(position);
    }
    let conditions = [
        if_absent.then_some(Condition::Absent),
        if_present.then_some(Condition::Present),
        if_value.map(|value| Condition::Value(value.into_vec())),
        if_version.map(Condition::Version),
    ];
    for condition in conditions.into_iter().flatten() {
        batch.require(&key, condition);
    }
    change(&mut batch, &key);
    Ok(Command::Write { token: globals.token(&scope)?, batch: batch.seal()? })
}
