//! Which rules decide what is hidden.

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Edition {
    #[default]
    Current,
    /// The digests of a version 1 `valet.lock` are of scrubbed text, so for them the rules stay as
    /// they were in 0.1.0.
    Pins,
}
