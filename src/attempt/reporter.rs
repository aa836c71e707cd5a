//! The one way out of an attempt for events, notices, audit records and health entries.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::timeout;

use super::outbox::Outbox;
use super::{Driver, Error, Event, Log, Options};
use crate::audit::{AuditLog, Call, Sent};
use crate::health::{HealthEntry, HealthLog};
use crate::secret::{Scrubber, Secret};

/// How long a health log that is locked or slow is waited for.
const HEALTH_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Reporter {
    pub outbox: Outbox,
    pub scrubber: Scrubber,
    audit: Option<AuditLog>,
    log: Log,
    call_events: bool,
    health_jobs: mpsc::UnboundedSender<HealthJob>,
    health: Mutex<Health>,
}

enum HealthJob {
    Record {
        slug: String,
        started: bool,
        at: DateTime<Utc>,
    },
    Flush(oneshot::Sender<()>),
}

/// Changes during start-up become one event, so that a runner's first line is `ready`.
enum Health {
    HeldBack(Option<Vec<HealthEntry>>),
    Flowing,
}

impl Reporter {
    /// Without `audit_bytes` no audit log is kept.
    pub(super) fn new(options: &Options, audit_bytes: Option<u64>) -> Arc<Self> {
        let log = options.log.clone();
        let audit = audit_bytes
            .map(|bytes| AuditLog::open(&options.state_dir, bytes, move |text| log(&text)));
        let (health_jobs, mut jobs) = mpsc::unbounded_channel();
        let reporter = Arc::new(Self {
            outbox: Outbox::default(),
            scrubber: Scrubber::default(),
            audit,
            log: options.log.clone(),
            call_events: options.driver != Driver::Run,
            health_jobs,
            health: Mutex::new(Health::HeldBack(None)),
        });
        let (weak, log) = (
            Arc::downgrade(&reporter),
            HealthLog::new(&options.state_dir),
        );
        tokio::spawn(async move {
            while let (Some(job), Some(reporter)) = (jobs.recv().await, weak.upgrade()) {
                reporter.do_health(job, log.clone()).await;
            }
        });
        reporter
    }

    /// From now on `value` is scrubbed from everything that leaves.
    pub(super) fn protect(&self, name: &str, value: &Secret) {
        if let Err(too_short) = self.scrubber.add(name, value) {
            self.notice(&too_short.to_string());
        }
    }

    pub(super) fn scrub(&self, text: &str) -> String {
        self.scrubber.text(text.as_bytes())
    }

    pub(super) fn scrub_value(&self, value: &Value) -> Value {
        let scrubbed = self.scrubber.json(value.to_string().into());
        serde_json::from_slice(&scrubbed).unwrap_or_default()
    }

    pub(super) fn notice(&self, text: &str) {
        (self.log)(&self.scrub(text));
    }

    pub(super) fn note(&self, event: &str, fields: &Value) {
        if let Some(audit) = &self.audit {
            audit.note(event, &self.scrubber.scrub(fields.clone()));
        }
    }

    pub(super) fn planned(&self, evidence: &Value) {
        self.note("plan", &serde_json::json!({ "evidence": evidence }));
    }

    pub(super) fn error(&self, error: Error) {
        let error = error.scrubbed(&self.scrubber);
        self.note("error", &serde_json::json!(error));
        self.outbox.push(Event::Error(error));
    }

    /// Passes on a whole `message` or `wake` event of the messages server.
    pub(super) fn relay(&self, event: &Value) {
        let mut fields = self.scrub_value(event);
        let kind = fields
            .as_object_mut()
            .and_then(|fields| fields.shift_remove("event"));
        self.outbox.push(match kind {
            Some(kind) if kind == "wake" => Event::Wake(fields),
            _ => Event::Message(fields),
        });
    }

    pub(super) fn sent(&self, sent: Sent) {
        if let Some(audit) = &self.audit {
            audit.sent(&self.scrubber.scrub(sent));
        }
    }

    pub(super) async fn flushed(&self) {
        if let Some(audit) = &self.audit {
            audit.flushed().await;
        }
    }

    pub(super) fn called(&self, call: Call) {
        let call = self.scrubber.scrub(call);
        if let Some(audit) = &self.audit {
            audit.call(&call);
        }
        if self.call_events {
            self.outbox.push(Event::Call(call.into_inner()));
        }
    }

    pub(super) fn started(&self, slug: &str, started: bool) {
        if let Some(audit) = &self.audit {
            audit.start(&self.scrubber.scrub(slug.to_owned()), started);
        }
        let _ = self.health_jobs.send(HealthJob::Record {
            slug: slug.to_owned(),
            started,
            at: Utc::now(),
        });
    }

    async fn do_health(&self, job: HealthJob, log: HealthLog) {
        let recorded = match job {
            HealthJob::Flush(done) => return done.send(()).unwrap_or(()),
            HealthJob::Record { slug, started, at } => {
                // `ready` may be due, and should not wait for a thread.
                yield_now().await;
                spawn_blocking(move || log.record(&slug, started, at)).await
            }
        };
        let Ok(recorded) = recorded else { return };
        if let Some(warning) = &recorded.warning {
            self.notice(warning);
        }
        match &mut *self.health.lock() {
            Health::HeldBack(latest) => *latest = Some(recorded.entries),
            Health::Flowing => self.outbox.push(Event::Health {
                tool_servers: recorded.entries,
            }),
        }
    }

    /// Reports the starts so far once they are in the log, and from then on each by itself.
    pub(super) async fn release_health(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.health_jobs.send(HealthJob::Flush(done));
        let _ = timeout(HEALTH_PATIENCE, flushed).await;
        let mut health = self.health.lock();
        if let Health::HeldBack(Some(tool_servers)) =
            std::mem::replace(&mut *health, Health::Flowing)
        {
            self.outbox.push(Event::Health { tool_servers });
        }
    }

    pub(super) async fn close(&self, failure: Option<Error>) {
        self.release_health().await;
        if let Some(error) = failure {
            self.error(error.fatal());
        }
        if let Some(audit) = self.audit.clone() {
            let _ = spawn_blocking(move || audit.close()).await;
        }
        self.outbox.close();
    }
}
