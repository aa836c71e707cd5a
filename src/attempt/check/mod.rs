//! The work of `check`.

pub(crate) mod inspect;
mod restrictions;
mod startup;
