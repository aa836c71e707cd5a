//! What a person or a script reads. Others' text is escaped on its way, so it cannot redraw a terminal.

pub(super) mod network;
pub(super) mod notices;
mod streams;
pub(super) mod table;
pub(super) mod terminal;

pub(super) use streams::*;
