//! Why a command of `messages` stopped. The store's errors stay apart, since `--json` has a form
//! for a seal.

use crate::builtin::messages::StoreError;
use crate::cli::failure::Failure;

#[derive(Debug, thiserror::Error)]
pub(super) enum Unfinished {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Other(#[from] Failure),
}
