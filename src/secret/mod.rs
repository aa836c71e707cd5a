//! Secret values, and the scrubber that keeps them out of everything that leaves the process.

#![forbid(unsafe_code)]

mod value;

pub(crate) use value::Secret;
