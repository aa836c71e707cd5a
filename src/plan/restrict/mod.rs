//! Restrictions: what a call's arguments must be, and how many calls there may be.
//!
//! `Policy::restrictions` gives the blocks for a tool, each block gives a call's breaches, and
//! `Policy::lowered` gives the verdict for them. The caller counts the calls and follows links.

mod arguments;
mod block;
mod schema;
mod value;

pub(crate) use arguments::{loosely, values_at};
pub(crate) use block::{Block, Breach, BreachKind, explain};
pub(crate) use schema::{Fit, fit};
