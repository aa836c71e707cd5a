//! Where a hosted server comes from.

use std::sync::Arc;

use super::in_process::{BuiltIn, Responder};
use super::link::Connector;
use super::packages::Packages;
use super::remote::Remote;
use super::stdio::Program;
use crate::process::{Keeper, Spawn};

/// With its secrets filled in.
pub(crate) enum Source {
    Stdio(Box<Spawn>, Option<Box<Packages>>),
    Remote(Remote),
    InProcess(Arc<dyn Responder>),
}

impl Source {
    pub(crate) fn connector(self, keeper: &Keeper) -> Arc<dyn Connector> {
        match self {
            Self::Stdio(spawn, packages) => Arc::new(Program {
                spawn: *spawn,
                packages,
                keeper: keeper.clone(),
            }),
            Self::Remote(remote) => Arc::new(remote),
            Self::InProcess(responder) => Arc::new(BuiltIn(responder)),
        }
    }
}
