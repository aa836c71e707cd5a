//! The tasks that calls have started. Each keeps its call's verdict, and its call's open record.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::task_id::{Generations, TaskId};
use crate::audit::Outcome;
use crate::config::Decision;
use crate::hosted::gate::grant::Grant;
use crate::hosted::gate::record::Closing;
use crate::hosted::gate::request::Subject;
use crate::hosted::upstream::{Catalog, Connection, Sender};
use crate::wire::{Invalid, Json, Message, task_ids};

/// Beyond this many, the oldest that has finished is forgotten, or else the oldest.
const KEPT: usize = 1024;

#[derive(Clone)]
pub(in crate::hosted::gate) struct Task {
    pub id: TaskId,
    pub tool: String,
    pub catalog: Option<Arc<Catalog>>,
}

impl Task {
    /// A new grant that denies the tool gives the rule by which the task is closed to the agent too.
    pub(in crate::hosted::gate) fn denial(&self, grant: &Grant) -> Option<Arc<str>> {
        let tool = Subject::Tool(self.tool.as_str().into());
        let verdict = grant.verdict(&tool, self.catalog.as_deref());
        (verdict.decision == Decision::Deny).then_some(verdict.rule)
    }
}

/// Dropping it writes the call's closing record, and lets a replaced process end.
pub(in crate::hosted::gate) struct Running {
    pub closing: Closing,
    pub connection: Arc<Connection>,
    /// The `Origin::key` of the call.
    pub call: u64,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.connection.forget_task(self.call);
    }
}

#[derive(Default)]
pub(in crate::hosted::gate) struct Tasks {
    /// Oldest first. A task is no longer `Running` once its outcome is known.
    all: Mutex<VecDeque<(Task, Option<Running>)>>,
    generations: Generations,
}

impl Tasks {
    pub(in crate::hosted::gate) fn add(&self, task: Task, running: Running) {
        let mut all = self.all.lock();
        let reused = all.iter().position(|(other, _)| other.id == task.id);
        let finished = || all.iter().position(|(_, running)| running.is_none());
        let dropped = reused
            .or_else(|| (all.len() >= KEPT).then(|| finished().unwrap_or(0)))
            .and_then(|place| all.remove(place));
        all.push_back((task, Some(running)));
        drop((all, dropped));
    }

    /// `None` for a task that no call of this attempt started. A later connection may name the
    /// task of an earlier one, if its server keeps them.
    pub(in crate::hosted::gate) fn find(&self, id: &TaskId) -> Option<Task> {
        let all = self.all.lock();
        let tasks = all.iter().map(|(task, _)| task);
        let earlier =
            tasks.filter(|it| it.id.theirs == id.theirs && it.id.generation <= id.generation);
        earlier.max_by_key(|task| task.id.generation).cloned()
    }

    /// Whether a later connection has given the server's id to another task.
    pub(in crate::hosted::gate) fn is_reissued(&self, id: &TaskId) -> bool {
        let all = self.all.lock();
        let mut ids = all.iter().map(|(task, _)| &task.id);
        ids.any(|other| other.theirs == id.theirs && other.generation > id.generation)
    }

    /// Whether the agent may learn of a task of the current connection unasked. One that is not
    /// ours follows `default`.
    pub(in crate::hosted::gate) fn is_visible(&self, grant: &Grant, id: Json<'_>) -> bool {
        let Some(id) = id.string().map(|id| TaskId::parse(&id)) else {
            return false;
        };
        match self.find(&id) {
            _ if self.is_reissued(&id) => false,
            Some(task) => task.denial(grant).is_none(),
            None => grant.policy.other_method().decision == Decision::Allow,
        }
    }

    /// The process or session that has the task, which after a rotation is not the current one.
    pub(in crate::hosted::gate) fn connection(&self, id: &TaskId) -> Option<Arc<Connection>> {
        let all = self.all.lock();
        let (_, running) = all.iter().find(|(task, _)| task.id == *id)?;
        Some(running.as_ref()?.connection.clone())
    }

    /// A server's message, with the ids that clients know. `holds_tasks` is as for
    /// [`task_ids::rename`].
    pub(in crate::hosted::gate) fn for_client(
        &self,
        from: &Weak<dyn Sender>,
        message: Message,
        holds_tasks: bool,
    ) -> Result<Message, Invalid> {
        task_ids::rename(message, holds_tasks, |theirs| {
            renamed(self.id_of(from, theirs))
        })
    }

    pub(super) fn for_client_of(
        &self,
        generation: u64,
        response: Message,
        holds_tasks: bool,
    ) -> Result<Message, Invalid> {
        task_ids::rename(response, holds_tasks, |theirs| {
            let theirs = theirs.into();
            renamed(TaskId { generation, theirs })
        })
    }

    /// A task that has outlived its connection is listed under the id that it first had.
    pub(super) fn for_client_in_list(
        &self,
        from: &Arc<Connection>,
        list: Message,
    ) -> Result<Message, Invalid> {
        let from = Arc::<Connection>::downgrade(from) as Weak<dyn Sender>;
        task_ids::rename(list, true, |theirs| {
            let id = self.id_of(&from, theirs);
            renamed(self.find(&id).map_or(id, |task| task.id))
        })
    }

    fn id_of(&self, from: &Weak<dyn Sender>, theirs: &str) -> TaskId {
        TaskId {
            generation: self.generations.of(from),
            theirs: theirs.into(),
        }
    }

    /// Notes what the server says of a task's status, under our id. A legacy task's result may say more.
    pub(in crate::hosted::gate) fn observe(&self, task: Json<'_>) {
        let result = task.get("result");
        let (outcome, is_final) = match task.get("status").string().as_deref() {
            Some("completed") if result.get("isError").is_true() => (Outcome::ToolError, true),
            Some("completed") => (Outcome::Ok, result.exists()),
            Some("failed") => (Outcome::Error, task.get("error").exists()),
            Some("cancelled") => (Outcome::Cancelled, true),
            _ => return,
        };
        if let Some(id) = task.get("taskId").string() {
            self.conclude(&TaskId::parse(&id), outcome, is_final, 0);
        }
    }

    pub(in crate::hosted::gate) fn conclude(
        &self,
        id: &TaskId,
        outcome: Outcome,
        is_final: bool,
        reply_bytes: usize,
    ) {
        let mut all = self.all.lock();
        let entry = all.iter_mut().find(|(task, _)| task.id == *id);
        let ended = entry.and_then(|(_, running)| {
            running.as_mut()?.closing.set(outcome, reply_bytes);
            running.take_if(|_| is_final)
        });
        drop((all, ended));
    }

    /// The attempt has ended.
    pub(in crate::hosted::gate) fn clear(&self) {
        let all = std::mem::take(&mut *self.all.lock());
        drop(all);
    }
}

/// `None` if clients know it by the server's own id.
fn renamed(id: TaskId) -> Option<String> {
    Some(id.to_string()).filter(|ours| *ours != id.theirs)
}
