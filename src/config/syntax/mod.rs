//! TOML and JSON, read into typed values with errors that give the place. It knows no key's meaning.

mod de;
mod document;
mod problem;
mod shapes;
mod tree;

pub(super) use de::{Open, read, read_with_warnings};
pub use document::ConfigError;
pub(super) use document::Document;
pub(super) use problem::{Key, Problem, Segment, nearest, suggest};
pub(super) use shapes::{Argv, Table, Text};
pub(crate) use tree::syntax_hint;
pub(super) use tree::{Node, Value};
