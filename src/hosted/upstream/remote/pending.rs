//! The requests that have no answer yet, and can still be withdrawn.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::net::Recall;

#[derive(Default)]
pub(super) struct Pending(Mutex<HashMap<u64, Entry>>);

struct Entry {
    recall: Recall,
    task: AbortHandle,
    /// Dropped with the entry, which wakes a task that waits for that.
    watcher: Option<oneshot::Sender<()>>,
}

impl Pending {
    /// Spawns under the lock, so that the task finds its entry.
    pub(super) fn track(&self, id: u64, spawn: impl FnOnce(Recall) -> AbortHandle) {
        let (mut requests, recall) = (self.0.lock(), Recall::default());
        let task = spawn(recall.clone());
        requests.insert(
            id,
            Entry {
                recall,
                task,
                watcher: None,
            },
        );
    }

    /// Waits until the request is forgotten.
    pub(super) async fn answered(&self, id: u64) {
        let (watcher, gone) = oneshot::channel();
        match self.0.lock().get_mut(&id) {
            Some(entry) => entry.watcher = Some(watcher),
            None => return,
        }
        let _ = gone.await;
    }

    /// The request has its answer, and its task may finish undisturbed.
    pub(super) fn forget(&self, id: u64) {
        self.0.lock().remove(&id);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Ends the request only if it has not left.
    pub(super) fn recall(&self, id: u64) -> bool {
        let unsent = self
            .0
            .lock()
            .get(&id)
            .is_some_and(|entry| entry.recall.recall());
        unsent && self.end(id)
    }

    /// Ends the request's task. `true` if it never left, and never will.
    pub(super) fn end(&self, id: u64) -> bool {
        let request = self.0.lock().remove(&id);
        request.is_some_and(|Entry { recall, task, .. }| {
            task.abort();
            recall.recall()
        })
    }
}
