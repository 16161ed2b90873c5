//! Every route, and the command or query that it stands for.

use fencekv_core::internal::NamedKey;
use fencekv_core::protocol::schema::Name;
use fencekv_core::protocol::{self, AdminOp, Bounds, Command, Query, binary};
use serde_json::Value;

use super::answer::Health;
use super::bodies::{AdminBody, ClaimBody, FeedBody, InstallBody, TakeoverBody, acquire_schema};
use super::call::Call;
use super::route_spec::Content::{Bytes, Events, Json, Reply, Text};
use super::route_spec::Method::{self, Delete, Get, Post, Put};
use super::route_spec::{Action, Parameter, Route, json};
use super::tags;
use crate::{Batch, Cursor, Error, Position, Quota, Result, Token, limits};

const TOKEN: Parameter = Parameter::header::<Token>("Fence-Token", "The owner's token.").required();
const READER: Parameter =
    Parameter::header::<Token>("Fence-Token", "With a token, the read is fenced.");
const OP_ID: Parameter = Parameter::header::<Name>("Idempotency-Key", "The operation id.");
const RETRY_KEY: Parameter = Parameter::header::<Name>(
    "Idempotency-Key",
    "In place of a claim: the same one again is a retry.",
);
const SINCE: Parameter = Parameter::header::<Position>(
    "Fence-Since",
    "A position from before the first attempt at the operation id.",
);
const IF_MATCH: Parameter = Parameter::header::<String>(
    "If-Match",
    "`*` if the key must be present, or ETags that it may have.",
)
.matching(tags::PATTERN);
const IF_NONE_MATCH: Parameter = Parameter::header::<String>(
    "If-None-Match",
    "The answer is 304 if the key has one of these ETags.",
)
.matching(tags::PATTERN);
const IF_ABSENT: Parameter = Parameter::header::<String>(
    "If-None-Match",
    "`*` if the key must be absent, or ETags that it must not have.",
)
.matching(tags::PATTERN);
const KEY: Parameter =
    Parameter::query::<String>("key", "For keys that a path cannot hold, such as `..`.").required();
const QUOTA_PREFIX: Parameter =
    Parameter::query::<String>("prefix", "What the scopes' names start with.").required();
const AFTER: Parameter = Parameter::query::<String>("after", "The `after` of the page before.");

pub(crate) static ALL: &[Route] = &[
    Route::new(Get, "/live", Action::Live)
        .named("live", "Whether the process runs, also while it joins or its log is away")
        .gives(json::<Health>()),
    Route::new(Get, "/health", Action::Health)
        .named("health", "Whether the store takes writes, or as a standby follows its log")
        .gives(json::<Health>()),
    Route::new(Get, "/ready", Action::Ready)
        .named("ready", "Whether this node takes writes; a standby does not")
        .gives(json::<Health>()),
    Route::new(Get, "/openapi.json", Action::Description)
        .named("describe", "This description")
        .gives(json::<Value>()),
    Route::new(Get, "/metrics", Action::Metrics).named("metrics", "Prometheus metrics").gives(Text),
    // Ownership.
    query(Post, "/v1/scopes/{scope}/claims", |call| call.claim())
        .named("claim", "Make a claim, with which a takeover can be retried")
        .takes(json::<ClaimBody>())
        .gives(Reply("claim")),
    command(Post, "/v1/scopes/{scope}/take-over", |call| call.take_over(false))
        .named("takeOver", "Become the owner, whoever is now")
        .with(&[RETRY_KEY])
        .takes(json::<TakeoverBody>())
        .gives(Reply("owned")),
    command(Post, "/v1/scopes/{scope}/acquire", |call| call.take_over(true))
        .named("acquire", "Become the owner with a lease, if the scope is free")
        .with(&[RETRY_KEY])
        .takes(Json(acquire_schema))
        .gives(Reply("owned")),
    command(Post, "/v1/scopes/{scope}/install", |call| call.install())
        .named("install", "Install an outside authority's grant")
        .takes(json::<InstallBody>())
        .gives(Reply("owned")),
    command(Post, "/v1/scopes/{scope}/renew", |call| Ok(Command::Renew { token: call.token()? }))
        .named("renew", "Start the lease's time over")
        .with(&[TOKEN])
        .for_holders(),
    Route::new(Post, protocol::SESSION_ROUTE, Action::Session)
        .named("session", "Renew many leases, and wait until one of their owners is replaced")
        .takes(json::<protocol::SessionRequest>())
        .gives(json::<protocol::SessionAnswer>())
        .for_holders(),
    command(Post, "/v1/scopes/{scope}/release", |call| {
        Ok(Command::Release { token: call.token()? })
    })
    .named("release", "End the token's generation")
    .with(&[TOKEN])
    .gives(Reply("receipt")),
    query(Get, "/v1/scopes/{scope}/owner", check_owner)
        .named("checkOwner", "Succeeds if the token is still the owner's")
        .with(&[
            TOKEN,
            Parameter::query::<u64>("wait_ms", "Answer after this long, or once replaced."),
        ])
        .gives(Reply("owned")),
    // Data.
    query(Get, "/v1/scopes/{scope}/keys", scan)
        .named("scan", "One page of entries: 1,000 at most, or about 1 MiB")
        .with(&[
            READER,
            Parameter::query::<String>("prefix", "Only keys that start with this."),
            Parameter::query::<String>("start", "From this key on."),
            Parameter::query::<String>("end", "Up to but not including this key."),
            Parameter::query::<bool>("reverse", "From the last key to the first."),
            Parameter::query::<String>(
                "cursor",
                "The `cursor` of the page before, in place of the range and `reverse`.",
            ),
            Parameter::query::<u64>("limit", "At most this many entries."),
        ])
        .gives(Reply("entries")),
    get_key("/v1/scopes/{scope}/keys/", "getByParameter").with(&[
        KEY,
        READER,
        IF_MATCH,
        IF_NONE_MATCH,
    ]),
    put_key("/v1/scopes/{scope}/keys/", "putByParameter")
        .with(&[KEY, TOKEN, OP_ID, SINCE, IF_MATCH, IF_ABSENT]),
    delete_key("/v1/scopes/{scope}/keys/", "deleteByParameter")
        .with(&[KEY, TOKEN, OP_ID, SINCE, IF_MATCH, IF_ABSENT]),
    get_key("/v1/scopes/{scope}/keys/{*key}", "get").with(&[READER, IF_MATCH, IF_NONE_MATCH]),
    put_key("/v1/scopes/{scope}/keys/{*key}", "put")
        .with(&[TOKEN, OP_ID, SINCE, IF_MATCH, IF_ABSENT]),
    delete_key("/v1/scopes/{scope}/keys/{*key}", "delete")
        .with(&[TOKEN, OP_ID, SINCE, IF_MATCH, IF_ABSENT]),
    command(Post, "/v1/scopes/{scope}/batches", Call::write_batch)
        .named("write", "Commit a batch")
        .with(&[TOKEN, OP_ID, SINCE])
        .takes(json::<Batch>())
        .gives(Reply("receipt")),
    // Retries and effects.
    command(Get, "/v1/scopes/{scope}/outcomes/{*op_id}", outcome)
        .named("outcome", "Whether the batch with this operation id has committed")
        .with(&[TOKEN, Parameter::query::<Position>("since", SINCE.description).required()])
        .gives(Reply("outcome")),
    query(Get, "/v1/scopes/{scope}/sequences/{*stream}", sequence)
        .named("sequence", "The number that a stream has reached")
        .with(&[READER])
        .gives(Reply("sequence")),
    query(Get, "/v1/scopes/{scope}/effects", effects)
        .named("effects", "One page of the unresolved effects")
        .with(&[READER, AFTER])
        .gives(Reply("effects")),
    // Scopes.
    query(Get, "/v1/scopes", scopes)
        .named("scopes", "One page of the scopes")
        .with(&[Parameter::query::<String>("prefix", "Only names that start with this."), AFTER])
        .gives(Reply("scopes")),
    query(Get, "/v1/scopes/{scope}", |call| Ok(Query::Scope { scope: call.scope()? }))
        .named("scope", "A scope's fence")
        .gives(Reply("scope")),
    command(Put, "/v1/scopes/{scope}", |call| {
        Ok(Command::Create { scope: call.scope()?, revives: true })
    })
    .named("create", "Make a scope with no owner, unless it exists")
    .gives(Reply("scope")),
    query(Get, "/v1/scopes/{scope}/history", |call| Ok(Query::History { scope: call.scope()? }))
        .named("history", "The latest fence changes")
        .gives(Reply("history")),
    administer("/v1/scopes/{scope}/revoke", |call| call.operate(AdminOp::Revoke))
        .named("revoke", "End the current generation"),
    administer("/v1/scopes/{scope}/retire", retire)
        .named("retire", "End the current generation, and refuse every takeover and read")
        .with(&[Parameter::query::<Name>("to", "Where the scope moves, for refusals to name.")]),
    administer("/v1/scopes/{scope}/reincarnate", |call| call.operate(AdminOp::Reincarnate))
        .named("reincarnate", "Keep the data, and refuse every older token"),
    administer("/v1/scopes/{scope}/drop", |call| call.operate(AdminOp::Drop))
        .named("drop", "Remove the scope and its data"),
    // Following a scope, and moving it.
    command(Put, "/v1/scopes/{scope}/feed", Call::feed)
        .named("feed", "Give the scope a feed, change how much that keeps, or remove it")
        .takes(json::<FeedBody>())
        .gives(Reply("receipt"))
        .for_admins(),
    Route::new(Get, "/v1/scopes/{scope}/watch", Action::Watch)
        .named("watch", "The scope's commits, as server-sent events")
        .with(&[
            Parameter::query::<Cursor>("after", "Begin after this cursor."),
            Parameter::query::<bool>("initial", "Begin with the entries of one snapshot."),
            Parameter::query::<String>("prefix", "Only keys that start with this."),
            Parameter::query::<bool>("follow", "With `false`, end at the last commit so far."),
            Parameter::query::<u64>("heartbeat_ms", "Be silent for this long at most: 1 to 20 s."),
            Parameter::header::<String>(
                "Last-Event-ID",
                "A cursor, in place of `after` or `initial`.",
            )
            .matching("^([0-9a-fA-F]{32}-[0-9]{1,19}:[0-9]{1,19})?$"),
        ])
        .gives(Events),
    Route::new(Get, "/v1/scopes/{scope}/export", Action::Export)
        .named("export", "The scope at one position, as JSON lines")
        .gives(Text),
    Route::new(Post, "/v1/scopes/{scope}/import", Action::Import)
        .named("import", "Make the scope from an export, or from JSON lines of keys and values")
        .with(&[Parameter::query::<bool>("replace", "If the scope exists, swap its contents.")])
        .takes(Bytes)
        .gives(Reply("receipt"))
        .for_admins(),
    // The store.
    query(Get, "/v1/stats", |_| Ok(Query::Stats))
        .named("stats", "The store's size and activity")
        .gives(Reply("stats")),
    query(Get, "/v1/public-keys", |_| Ok(Query::PublicKeys))
        .named("publicKeys", "A signed store's keys, in PEM")
        .gives(Reply("keys")),
    administer("/v1/public-keys/add", |call| {
        Ok(Command::Trust { key: call.public_key()?, trusted: true })
    })
    .named("addPublicKey", "Accept this PEM key's grants")
    .takes(Bytes),
    administer("/v1/public-keys/remove", |call| {
        Ok(Command::Trust { key: call.public_key()?, trusted: false })
    })
    .named("removePublicKey", "Refuse this PEM key's grants")
    .takes(Bytes),
    query(Get, "/v1/api-keys", |_| Ok(Query::ApiKeys))
        .named("apiKeys", "The named API keys, without their secrets")
        .gives(Reply("api_keys"))
        .for_admins(),
    command(Post, "/v1/api-keys", Call::add_api_key)
        .named("addApiKey", "Make a named API key")
        .takes(json::<NamedKey>())
        .gives(Reply("api_key"))
        .for_admins(),
    command(Delete, "/v1/api-keys/{name}", |call| {
        Ok(Command::RemoveApiKey { name: call.api_key_name()? })
    })
    .named("removeApiKey", "Refuse this key from now on")
    .gives(Reply("receipt"))
    .for_admins(),
    query(Get, "/v1/quotas", |_| Ok(Query::Quotas))
        .named("quotas", "The quotas, with what their scopes take")
        .gives(Reply("quotas")),
    command(Put, "/v1/quotas", |call| {
        let limits = Some(call.object()?);
        Ok(Command::Quota { prefix: quota_prefix(call)?, limits, keeps_others: false })
    })
    .named("setQuota", "Limit the scopes that have a prefix, in place of its earlier quota")
    .with(&[QUOTA_PREFIX])
    .takes(json::<Quota>())
    .gives(Reply("receipt"))
    .for_admins(),
    command(Delete, "/v1/quotas", |call| {
        Ok(Command::Quota { prefix: quota_prefix(call)?, limits: None, keeps_others: false })
    })
    .named("removeQuota", "Remove a prefix's quota")
    .with(&[QUOTA_PREFIX])
    .gives(Reply("receipt"))
    .for_admins(),
    query(Post, "/v1/compact", |_| Ok(Query::Compact))
        .named("compact", "Give back the space of what was deleted")
        .for_admins(),
    Route::new(Get, protocol::BACKUP_ROUTE, Action::Backup)
        .named("backup", "A backup, as one file")
        .gives(Bytes)
        .for_admins(),
    Route::new(Post, protocol::COMMANDS_ROUTE, Action::Envelope)
        .named("commands", "An envelope of commands, which happen once however often it is sent")
        .takes(json::<Value>())
        .up_to(protocol::REQUEST_BYTES)
        .gives(json::<Value>()),
    Route::new(Post, protocol::QUERIES_ROUTE, Action::AnyQuery)
        .named("queries", "A query, for fencekv's own clients only")
        .takes(json::<Value>())
        .up_to(protocol::REQUEST_BYTES)
        .gives(json::<Value>()),
    Route::new(Post, binary::BUNDLE_ROUTE, Action::Bundle)
        .named("bundle", "Writes, for fencekv's own clients only")
        .takes(Bytes)
        .up_to(binary::BUNDLE_BYTES)
        .gives(Bytes),
    Route::new(Post, binary::GETS_ROUTE, Action::Gets)
        .named("gets", "Reads, for fencekv's own clients only")
        .takes(Bytes)
        .up_to(binary::GETS_BYTES)
        .gives(Bytes),
];

type Build<T> = fn(&mut Call) -> Result<T>;

const fn command(method: Method, path: &'static str, build: Build<Command>) -> Route {
    Route::new(method, path, Action::Command(build))
}

const fn query(method: Method, path: &'static str, build: Build<Query>) -> Route {
    Route::new(method, path, Action::Query(build))
}

const fn administer(path: &'static str, build: Build<Command>) -> Route {
    command(Post, path, build).takes(json::<AdminBody>()).gives(Reply("receipt")).for_admins()
}

const fn get_key(path: &'static str, id: &'static str) -> Route {
    query(Get, path, get).named(id, "A key's value; its version is the ETag").gives(Bytes)
}

const fn put_key(path: &'static str, id: &'static str) -> Route {
    let route = command(Put, path, put).named(id, "Set a key's value");
    route.takes(Bytes).up_to(limits::VALUE_BYTES).gives(Reply("receipt"))
}

const fn delete_key(path: &'static str, id: &'static str) -> Route {
    command(Delete, path, delete).named(id, "Remove a key").gives(Reply("receipt"))
}

fn check_owner(call: &mut Call) -> Result<Query> {
    let wait_ms = call.query.parsed("wait_ms")?.unwrap_or(0);
    Ok(Query::Owner { token: call.token()?, wait_ms })
}

fn scopes(call: &mut Call) -> Result<Query> {
    let prefix = call.query.parsed("prefix")?.unwrap_or_default();
    Ok(Query::Scopes { prefix, after: call.query.parsed("after")? })
}

fn quota_prefix(call: &mut Call) -> Result<String> {
    call.query.parsed("prefix")?.ok_or(Error::invalid("this needs `prefix`"))
}

fn retire(call: &mut Call) -> Result<Command> {
    let to = call.query.parsed("to")?;
    call.operate(AdminOp::Retire(to))
}

fn outcome(call: &mut Call) -> Result<Command> {
    let since = call.query.parsed("since")?.ok_or(Error::invalid("this needs `since`"))?;
    Ok(Command::Outcome { token: call.token()?, op_id: call.name()?, since })
}

fn sequence(call: &mut Call) -> Result<Query> {
    Ok(Query::Sequence { reader: call.reader()?, stream: call.name()? })
}

fn effects(call: &mut Call) -> Result<Query> {
    Ok(Query::Effects { reader: call.reader()?, after: call.query.parsed("after")? })
}

fn scan(call: &mut Call) -> Result<Query> {
    let cursor = call.query.parsed("cursor")?;
    // A cursor stands for these, so beside one they stay unread and are refused.
    let (bounds, reverse) = match cursor {
        Some(_) => Default::default(),
        None => {
            let [prefix, start, end] =
                ["prefix", "start", "end"].map(|name| call.query.bytes(name));
            (Bounds::new(prefix, start, end), call.query.parsed("reverse")?.unwrap_or(false))
        }
    };
    Ok(Query::Scan {
        reader: call.reader()?,
        bounds,
        reverse,
        limit: call.query.parsed("limit")?,
        cursor,
    })
}

fn get(call: &mut Call) -> Result<Query> {
    Ok(Query::Get { reader: call.reader()?, keys: vec![call.key()?] })
}

fn put(call: &mut Call) -> Result<Command> {
    let value = call.body();
    call.write_key(|batch, key| _ = batch.put(key, value))
}

fn delete(call: &mut Call) -> Result<Command> {
    call.write_key(|batch, key| _ = batch.delete(key))
}
