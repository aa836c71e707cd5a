//! An attempt as one stdio MCP server, for an editor.
//!
//! `pipes` reads and writes the lines, a `Member` is the editor's session with one server, and
//! `merge` makes several servers look like one. They rework only what the proxy has given them, which
//! the gate has scrubbed.

mod elicitor;
mod input;
mod member;
mod merge;
mod pipes;
mod routes;

pub(crate) use elicitor::Elicitor;
pub(crate) use input::StdioInput;
pub(crate) use pipes::serve;
