//! The values of an attempt's secrets.

#![forbid(unsafe_code)]

mod live;

pub(crate) use live::Live;
