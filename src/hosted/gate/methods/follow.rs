//! Legacy `resources/subscribe` toward a modern server: one subscription of ours for each resource.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use crate::hosted::failure::{Cause, Failure, Fate};
use crate::hosted::gate::grant::Grants;
use crate::hosted::gate::permit::{Exemption, Permit};
use crate::hosted::origin::Origin;
use crate::hosted::upstream::Supervisor;
use crate::wire::{Message, Method, era, rpc};

const AFTER_BREAK: Duration = Duration::from_millis(250);
const AFTER_REFUSAL: Duration = Duration::from_secs(10);

/// Dropping an entry ends its subscription.
#[derive(Default)]
pub(in crate::hosted::gate) struct Follows(Mutex<BTreeMap<String, JoinSet<()>>>);

impl Follows {
    /// Ends with the server's refusal, or with `None` once it has acknowledged the subscription.
    pub(in crate::hosted::gate) async fn add(
        &self,
        upstream: &Arc<Supervisor>,
        grants: &Arc<Grants>,
        uri: &str,
        approved: bool,
    ) -> Result<Option<Message>, Failure> {
        // No client's call has this key, so updates go to the sessions that subscribed.
        let origin = Arc::new(Origin::new(0));
        let (ended, first_end) = tokio::sync::oneshot::channel();
        let follow = Follow {
            upstream: upstream.clone(),
            grants: grants.clone(),
            uri: uri.into(),
            approved,
            origin: origin.clone(),
        };
        let mut task = JoinSet::new();
        task.spawn(async move {
            let _ = ended.send(follow.listen().await);
            // It follows the server through restarts and new grants.
            loop {
                let pause = match follow.listen().await {
                    Err(Failure {
                        cause: Cause::Ended,
                        ..
                    }) => return,
                    Ok(_)
                    | Err(Failure {
                        fate: Fate::NotRun, ..
                    }) => AFTER_REFUSAL,
                    Err(_) => AFTER_BREAK,
                };
                tokio::time::sleep(pause).await;
            }
        });
        tokio::select! {
            biased;
            () = origin.acknowledged.cancelled() => {
                self.0.lock().insert(uri.into(), task);
                Ok(None)
            }
            () = tokio::time::sleep(upstream.call_timeout()) => {
                Err(Cause::Quiet(upstream.call_timeout()).with(Fate::NotRun))
            }
            end = first_end => end.unwrap_or(Err(Cause::Ended.with(Fate::NotRun))).map(Some),
        }
    }

    pub(in crate::hosted::gate) fn remove(&self, uri: &str) {
        self.0.lock().remove(uri);
    }
}

struct Follow {
    upstream: Arc<Supervisor>,
    grants: Arc<Grants>,
    uri: String,
    approved: bool,
    origin: Arc<Origin>,
}

impl Follow {
    async fn listen(&self) -> Result<Message, Failure> {
        let grant = self.grants.current();
        let params = json!({"notifications": {"resourceSubscriptions": [self.uri]}, "_meta": era::meta(json!({}))});
        let why = Exemption::Subscription {
            grant: &grant,
            is_approved: &|_| self.approved,
        };
        let permit = Permit::exempt(why, rpc::request(Method::Listen.name(), &params)?);
        let permit = permit.ok_or(Cause::Outdated.with(Fate::Retry))?;
        self.upstream
            .ready()
            .await?
            .request(permit, &[], Some(&self.origin))
            .await
    }
}
