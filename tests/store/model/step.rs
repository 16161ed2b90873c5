//! What a run is made of. Every value is valid: numbers wrap around to something that exists.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub enum Step {
    /// With a fresh claim.
    TakeOver {
        scope: u8,
        edit: Edit,
    },
    /// Sends an earlier takeover again, perhaps naming the fence that it made.
    Retake {
        who: Who,
        if_unmoved: bool,
    },
    Write(Who, Edit),
    /// Sends one of the scope's earlier batches again, counted back from the latest.
    Resend(Who, u8),
    Release(Who),
    /// An operator's step that names this token's incarnation and generation.
    Operate(Who, Verb),
    /// Fenced reads: the key `from`, and the range both ways.
    Read {
        who: Who,
        from: u8,
        to: Option<u8>,
    },
    Outcome {
        who: Who,
        op_id: u8,
        commits_ago: u8,
    },
    /// Waits for all that is in flight. Nothing else does unless it has to.
    Wait,
    /// Compares everything, through views.
    Audit,
    Compact,
    /// Closes with commits still in flight.
    Reopen,
}

/// One of the tokens that a scope has had, counted back from the latest.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Who {
    pub scope: u8,
    pub age: u8,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Verb {
    Revoke,
    Reincarnate,
    Drop,
}

/// A batch.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Edit {
    pub operations: Vec<Operation>,
    pub conditions: Vec<(u8, Require)>,
    pub op_id: Option<u8>,
    /// With an operation id: `since`, as a number of commits ago.
    pub since: Option<u8>,
    pub advance: Option<Advance>,
    pub effect: Option<Journal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Operation {
    Put(u8, u8),
    Delete(u8),
    /// It may be reversed.
    DeleteRange(u8, Option<u8>),
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Require {
    Absent,
    Present,
    Value(u8),
    /// The key's version, or the position before it.
    Version {
        outdated: bool,
    },
}

/// Moves a stream up by `gap + 1`, from `behind` below where it is.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Advance {
    pub stream: u8,
    pub behind: u8,
    pub gap: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Journal {
    Begin(u8),
    Resolve(u8),
}
