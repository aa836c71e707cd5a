//! The tasks that calls have started. Each keeps its call's verdict, and its call's open record.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::audit::Outcome;
use crate::config::Decision;
use crate::hosted::gate::grant::Grant;
use crate::hosted::gate::record::Closing;
use crate::hosted::gate::request::Subject;
use crate::hosted::upstream::{Catalog, Connection};
use crate::wire::Json;

/// Beyond this many, the oldest that has finished is forgotten, or else the oldest.
const KEPT: usize = 1024;

pub(in crate::hosted::gate) struct Task {
    pub id: String,
    pub tool: String,
    pub catalog: Option<Arc<Catalog>>,
    /// `None` once its outcome is known.
    pub running: Option<Running>,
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
pub(in crate::hosted::gate) struct Tasks(Mutex<VecDeque<Task>>);

impl Tasks {
    pub(in crate::hosted::gate) fn add(&self, task: Task) {
        let mut tasks = self.0.lock();
        let reused = tasks.iter().position(|other| other.id == task.id);
        let finished = || {
            tasks
                .iter()
                .position(|task| task.running.is_none())
                .unwrap_or(0)
        };
        let dropped = reused
            .or((tasks.len() >= KEPT).then(finished))
            .and_then(|place| tasks.remove(place));
        tasks.push_back(task);
        drop((tasks, dropped));
    }

    fn with<T>(&self, id: Json<'_>, act: impl FnOnce(&mut Task) -> T) -> Option<T> {
        let id = id.string()?;
        self.0.lock().iter_mut().find(|task| task.id == id).map(act)
    }

    /// `None` for a task that no call of this attempt started. A new grant that denies the tool
    /// gives the rule by which the task is closed to the agent too.
    pub(in crate::hosted::gate) fn denial(
        &self,
        grant: &Grant,
        id: Json<'_>,
    ) -> Option<Option<Arc<str>>> {
        self.with(id, |task| {
            let verdict = grant.verdict(
                &Subject::Tool(task.tool.as_str().into()),
                task.catalog.as_deref(),
            );
            (verdict.decision == Decision::Deny).then_some(verdict.rule)
        })
    }

    /// Whether the agent may learn of a task unasked. One that is not ours follows `default`.
    pub(in crate::hosted::gate) fn is_visible(&self, grant: &Grant, id: Json<'_>) -> bool {
        let by_default = || grant.policy.other_method().decision == Decision::Allow;
        self.denial(grant, id)
            .map_or_else(by_default, |denial| denial.is_none())
    }

    /// The process or session that has the task, which after a rotation is not the current one.
    pub(in crate::hosted::gate) fn connection(&self, id: Json<'_>) -> Option<Arc<Connection>> {
        self.with(id, |task| Some(task.running.as_ref()?.connection.clone()))?
    }

    /// Notes what the server says of a task's status. A legacy task's result may say more.
    pub(in crate::hosted::gate) fn observe(&self, task: Json<'_>) {
        let (result, id) = (task.get("result"), task.get("taskId"));
        let (outcome, is_final) = match task.get("status").string().as_deref() {
            Some("completed") if result.get("isError").is_true() => (Outcome::ToolError, true),
            Some("completed") => (Outcome::Ok, result.exists()),
            Some("failed") => (Outcome::Error, task.get("error").exists()),
            Some("cancelled") => (Outcome::Cancelled, true),
            _ => return,
        };
        self.conclude(id, outcome, is_final, 0);
    }

    pub(in crate::hosted::gate) fn conclude(
        &self,
        id: Json<'_>,
        outcome: Outcome,
        is_final: bool,
        reply_bytes: usize,
    ) {
        let ended = self.with(id, |task| {
            task.running.as_mut()?.closing.set(outcome, reply_bytes);
            task.running.take_if(|_| is_final)
        });
        drop(ended);
    }

    /// The attempt has ended.
    pub(in crate::hosted::gate) fn clear(&self) {
        let tasks = std::mem::take(&mut *self.0.lock());
        drop(tasks);
    }
}
