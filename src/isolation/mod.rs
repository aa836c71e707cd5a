//! What each program may see and write. `process` enforces it.

#![forbid(unsafe_code)]

pub(crate) mod confinement;
pub(crate) mod environment;
pub(crate) mod exposure;
pub(crate) mod hints;
pub(crate) mod protect;
mod shortfall;
