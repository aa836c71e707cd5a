//! Turns an attempt file, in either form, into one validated model.

#![forbid(unsafe_code)]

mod model;

pub(crate) use model::*;
