//! How an upstream reports what it has not asked for.

use std::sync::Weak;

use crate::hosted::gate::Permit;
use crate::wire::Message;

/// The connection on which a server's request is answered.
pub(crate) trait Sender: Send + Sync {
    /// Sends a notification or a response.
    fn tell(&self, permit: Permit);
}

/// Calls are named by their `Origin::key`. None of these may block.
pub(crate) trait Observer: Send + Sync {
    /// A request or a notification, with the calls that it may belong to, newest first.
    fn message(&self, from: Weak<dyn Sender>, message: Message, calls: &[u64]);

    /// A call was given up before the server answered it, or its task has ended.
    fn abandoned(&self, call: u64);

    /// After a start, the server's `tools`, `prompts` or `resources` are not what clients were shown.
    fn list_changed(&self, list: &str);

    fn closed(&self, connection: Weak<dyn Sender>);

    /// The requests that tell a new legacy session what the one before it had been told.
    fn to_restore(&self) -> Vec<Permit>;
}
