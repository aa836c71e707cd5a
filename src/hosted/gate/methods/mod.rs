//! The methods that take another way than `call`: lists, subscriptions and tasks.

pub(super) mod follow;
pub(super) mod listen;
pub(super) mod open;
pub(super) mod poll;
pub(super) mod task_id;
pub(super) mod tasks;
