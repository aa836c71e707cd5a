//! The work of `check`.

pub(crate) mod inspect;
pub(crate) mod report;
mod restrictions;
mod startup;
