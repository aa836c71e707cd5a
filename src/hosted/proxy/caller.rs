//! One client request that is being served.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio_util::sync::CancellationToken;

use super::outlet::Outlet;
use super::session::Session;
use crate::hosted::gate::Request;
use crate::hosted::reply::Outbound;
use crate::wire::Message;

pub(super) struct Caller {
    pub request: Request,
    pub session: Option<Arc<Session>>,
    pub outlet: Arc<Outlet>,
    /// Set once a `subscriptions/listen` has been acknowledged.
    pub acknowledged: AtomicBool,
    pub cancelled: CancellationToken,
}

impl Caller {
    pub(super) fn message(&self) -> &Message {
        &self.request.message
    }

    /// What a task keeps of its caller. The request itself holds a share of the budget.
    pub(super) fn without_arguments(&self) -> Option<Self> {
        Some(Self {
            request: Request {
                message: self.message().with(&["params", "arguments"], b"{}").ok()?,
                ..self.request.clone()
            },
            session: self.session.clone(),
            outlet: self.outlet.clone(),
            acknowledged: AtomicBool::new(false),
            cancelled: self.cancelled.clone(),
        })
    }

    pub(super) fn is_in(&self, session: Option<&Arc<Session>>) -> bool {
        self.session.as_ref().map(Arc::as_ptr) == session.map(Arc::as_ptr)
    }

    /// Sends on this call's stream, or else on its session's. Gives the one that took it.
    pub(super) fn deliver(&self, message: &Outbound) -> Option<Arc<Outlet>> {
        if self.outlet.push(message) {
            return Some(self.outlet.clone());
        }
        self.session.as_ref()?.deliver(message)
    }

    pub(super) fn cancel(&self, reason: &str) {
        let _ = self.request.origin.cancel_reason.set(reason.into());
        self.cancelled.cancel();
    }
}
