//! What differs between the legacy and the modern protocol.

pub(super) mod admit;
pub(super) mod translate;
