//! A front's end of one stream.

use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::watch;

use super::caller::Caller;
use super::clients::Clients;
use super::outlet::{Next, Outlet};

/// Dropping it before its end says that the client has left.
pub(crate) struct Exchange {
    clients: Arc<Clients>,
    /// `None` after its end.
    outlet: Option<Arc<Outlet>>,
    caller: Option<Arc<Caller>>,
    _busy: watch::Receiver<()>,
}

impl Exchange {
    pub(super) fn new(
        clients: &Arc<Clients>,
        outlet: Arc<Outlet>,
        caller: Option<Arc<Caller>>,
    ) -> Self {
        Self {
            clients: clients.clone(),
            outlet: Some(outlet),
            caller,
            _busy: clients.busy.subscribe(),
        }
    }

    pub(crate) fn poll_next(&mut self, cx: &Context<'_>) -> Poll<Next> {
        let next = (self.outlet.as_ref()).map_or(Poll::Pending, |outlet| outlet.poll_next(cx));
        self.outlet
            .take_if(|_| matches!(next, Poll::Ready(Next::End(_))));
        next
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Some(outlet) = self.outlet.take() else {
            return;
        };
        outlet.abandon();
        self.clients.abandon(&outlet);
        let Some(caller) = &self.caller else { return };
        caller.request.left.cancel();
        // In a legacy session a disconnect is no cancellation: the call runs on.
        if caller.session.is_none() {
            caller.cancelled.cancel();
        }
    }
}
