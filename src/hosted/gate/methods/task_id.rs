//! The ids by which clients know tasks. A server that counts its tasks begins at 1 again after a
//! restart or a rotation, so an id also says which process or session has the task.

use std::fmt;
use std::sync::Weak;

use parking_lot::Mutex;

use crate::hosted::upstream::Sender;
use crate::wire::{Invalid, Message, task_ids};

const PREFIX: &str = "valet-";

#[derive(Clone, PartialEq)]
pub(in crate::hosted::gate) struct TaskId {
    /// Counts the connections that have named a task, from 0.
    pub generation: u64,
    /// The server's own id.
    pub theirs: String,
}

impl TaskId {
    pub(in crate::hosted::gate) fn parse(ours: &str) -> Self {
        let (generation, theirs) = split(ours).unwrap_or((0, ours));
        Self {
            generation,
            theirs: theirs.into(),
        }
    }
}

fn split(ours: &str) -> Option<(u64, &str)> {
    let (generation, theirs) = ours.strip_prefix(PREFIX)?.split_once('-')?;
    Some((generation.parse().ok()?, theirs))
}

/// The first generation keeps the server's ids, since its tools may quote them in plain text.
impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { generation, theirs } = self;
        match generation {
            0 if split(theirs).is_none() => f.write_str(theirs),
            _ => write!(f, "{PREFIX}{generation}-{theirs}"),
        }
    }
}

/// A client's message, with the ids that the server knows.
pub(in crate::hosted::gate) fn for_server(message: Message) -> Result<Message, Invalid> {
    task_ids::rename(message, false, |ours| Some(split(ours)?.1.into()))
}

/// The connections that are still alive, each with its generation.
type Alive = Vec<(Weak<dyn Sender>, u64)>;

/// Those that are alive, and the next generation.
#[derive(Default)]
pub(super) struct Generations(Mutex<(Alive, u64)>);

impl Generations {
    pub(super) fn of(&self, connection: &Weak<dyn Sender>) -> u64 {
        let (known, next) = &mut *self.0.lock();
        if let Some((_, generation)) = known.iter().find(|(it, _)| it.ptr_eq(connection)) {
            return *generation;
        }
        known.retain(|(it, _)| it.strong_count() > 0);
        known.push((connection.clone(), *next));
        std::mem::replace(next, *next + 1)
    }
}
