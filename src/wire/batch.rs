//! A batch as JSON. Unknown fields are refused: a mistyped condition must not go unchecked.

use serde::{Deserialize, Serialize};

use super::Bounds;
use super::bytes::{EffectOutcome, Intent, Key, Value};
use crate::fence::{SealedBatch, effect};
use crate::words::Mutation;
use crate::{Batch, Condition, Error, Position, Protection, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a batch such as {\"ops\":[…]}")]
pub(crate) struct JsonBatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) op_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) since: Option<Position>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) conditions: Vec<Check>,
    pub(crate) ops: Vec<Op>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Op {
    Put {
        #[serde(flatten)]
        key: Key,
        #[serde(flatten)]
        value: Value,
    },
    Delete {
        #[serde(flatten)]
        key: Key,
    },
    DeleteRange(Bounds),
    Advance {
        stream: String,
        from: u64,
        to: u64,
    },
    BeginEffect {
        key: String,
        protection: Protection,
        #[serde(flatten)]
        intent: Intent,
    },
    ResolveEffect {
        key: String,
        #[serde(flatten)]
        outcome: EffectOutcome,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Check {
    Absent {
        #[serde(flatten)]
        key: Key,
    },
    Present {
        #[serde(flatten)]
        key: Key,
    },
    Value {
        #[serde(flatten)]
        key: Key,
        #[serde(flatten)]
        value: Value,
    },
    Version {
        #[serde(flatten)]
        key: Key,
        version: Position,
    },
}

impl Batch {
    /// Reads a batch as `fencekv apply` and the server take it.
    ///
    /// ```
    /// let read = fencekv::Batch::from_json(r#"{"ops":[{"put":{"key":"k","value":"v"}}]}"#)?;
    /// assert_eq!(&read, fencekv::Batch::new().put("k", "v"));
    /// # Ok::<(), fencekv::Error>(())
    /// ```
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self> {
        JsonBatch::parse(json.as_ref())?.into_batch()
    }
}

impl JsonBatch {
    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        let text =
            str::from_utf8(json).map_err(|e| Error::invalid(format_args!("not UTF-8: {e}")))?;
        // Serde would also take an array of the fields in order.
        if text.trim_start().starts_with('[') {
            return Err(Error::invalid("not a batch: it is an array, and a batch is an object"));
        }
        serde_json::from_str(text).map_err(|error| {
            Error::invalid(
                format!("not a batch: {error}").replace(" at line 1 column", " at column"),
            )
        })
    }

    pub(crate) fn into_batch(self) -> Result<Batch> {
        let mut batch = Batch::new();
        self.op_id.map(|id| batch.op_id(id));
        self.since.map(|position| batch.since(position));
        for check in self.conditions {
            match check {
                Check::Absent { key } => batch.require(key.0, Condition::Absent),
                Check::Present { key } => batch.require(key.0, Condition::Present),
                Check::Value { key, value } => batch.require(key.0, Condition::Value(value.0)),
                Check::Version { key, version } => {
                    batch.require(key.0, Condition::Version(version))
                }
            };
        }
        for op in self.ops {
            match op {
                Op::Put { key, value } => batch.put(key.0, value.0),
                Op::Delete { key } => batch.delete(key.0),
                Op::DeleteRange(bounds) if bounds == Bounds::default() => {
                    return Err(Error::invalid("delete_range needs a start, an end or a prefix"));
                }
                // More often an unset variable than a wish.
                Op::DeleteRange(bounds) if bounds == Bounds::new(Some(Vec::new()), None, None) => {
                    let cause = r#"the prefix is empty; to delete every key, give "start":"""#;
                    return Err(Error::invalid(cause));
                }
                Op::DeleteRange(bounds) => batch.delete_range(bounds.range()?),
                Op::Advance { stream, from, to } => batch.advance(stream, from, to),
                Op::BeginEffect { key, protection, intent } => {
                    batch.begin_effect(key, protection, intent.0)
                }
                Op::ResolveEffect { key, outcome } => batch.resolve_effect(key, outcome.0),
            };
        }
        Ok(batch)
    }
}

impl TryFrom<Batch> for JsonBatch {
    type Error = Error;

    /// Gives a batch with the same fingerprint at the other end.
    fn try_from(batch: Batch) -> Result<Self> {
        let (batch, mut json) = (batch.seal()?, Self::default());
        for operation in batch.operations() {
            json.ops.push(match operation? {
                Mutation::Put { key, value } => {
                    Op::Put { key: Key(key.into()), value: Value(value.into()) }
                }
                Mutation::Delete { key } => Op::Delete { key: Key(key.into()) },
                Mutation::DeleteRange { start, end } => {
                    let end = (end != SealedBatch::NO_END).then(|| end.into());
                    Op::DeleteRange(Bounds::new(None, Some(start.into()), end))
                }
            });
        }
        let Some(extras) = batch.extras().cloned() else { return Ok(json) };
        (json.op_id, json.since) = (extras.op_id, extras.since);
        json.conditions.extend(extras.conditions.into_iter().map(|(key, condition)| {
            let key = Key(key.into_vec());
            match condition {
                Condition::Absent => Check::Absent { key },
                Condition::Present => Check::Present { key },
                Condition::Value(value) => Check::Value { key, value: Value(value) },
                Condition::Version(version) => Check::Version { key, version },
            }
        }));
        let steps = extras.steps.into_iter();
        json.ops.extend(steps.map(|(stream, it)| Op::Advance { stream, from: it.from, to: it.to }));
        json.ops.extend(extras.effects.into_iter().map(|(key, entry)| match entry {
            effect::Entry::Begin(protection, intent) => {
                Op::BeginEffect { key, protection, intent: Intent(intent.into_vec()) }
            }
            effect::Entry::Resolve(outcome) => {
                Op::ResolveEffect { key, outcome: EffectOutcome(outcome.into_vec()) }
            }
        }));
        Ok(json)
    }
}
