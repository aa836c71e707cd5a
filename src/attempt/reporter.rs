//! The one way out of an attempt for events, notices, audit records and health entries.
//! It takes them as they are and scrubs each once; the outbox and the audit log take nothing else.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::options::Log;
use super::outbox::Outbox;
use super::{Driver, Error, Event, Options};
use crate::audit::{self, AuditLog, Call, Ending, Heading, Sent};
use crate::config::Config;
use crate::health::{HealthEntry, HealthLog};
use crate::secret::Scrubber;

/// How long a health log that is locked or slow is waited for.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Reporter {
    /// The attempt's id.
    pub id: String,
    pub outbox: Outbox,
    pub scrubber: Scrubber,
    audit: Option<AuditLog>,
    /// Scrubs a warning, and passes it to the host.
    pub log: Log,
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
    pub(super) fn new(options: &Options, config: &Config) -> Arc<Self> {
        let (scrubber, sink) = (Scrubber::default(), options.log.clone());
        let log: Log = Arc::new({
            let scrubber = scrubber.clone();
            move |text: &str| sink(&scrubber.text(text.as_bytes()))
        });
        let warn = log.clone();
        let id = audit::new_id();
        let audit = (options.driver != Driver::Check).then(|| {
            let heading = Heading {
                attempt: id.clone(),
                about: scrubber.scrub(about(config)),
            };
            let most = config.limits.audit_bytes;
            AuditLog::open(&options.state_dir, heading, most, move |text| warn(&text))
        });
        let (health_jobs, mut jobs) = mpsc::unbounded_channel();
        let reporter = Arc::new(Self {
            id,
            outbox: Outbox::default(),
            scrubber,
            audit,
            log,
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

    pub(super) fn emit(&self, event: Event) {
        self.outbox.push(self.scrubber.scrub(event));
    }

    pub(super) fn notice(&self, text: &str) {
        (self.log)(text);
    }

    pub(super) fn note(&self, event: &str, fields: Value) {
        if let Some(audit) = &self.audit {
            audit.note(event, &self.scrubber.scrub(fields));
        }
    }

    pub(super) fn error(&self, error: Error) {
        self.note("error", json!(error));
        self.emit(Event::Error(error));
    }

    /// Passes on a whole `message` or `wake` event of the messages server.
    pub(super) fn relay(&self, mut event: Value) {
        let fields = event.as_object_mut();
        self.emit(
            match fields.and_then(|fields| fields.shift_remove("event")) {
                Some(kind) if kind == "wake" => Event::Wake(event),
                _ => Event::Message(event),
            },
        );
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
            self.outbox.push(call.map(Event::Call));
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
                spawn_blocking(move || log.record(&slug, started, at)).await
            }
        };
        let Ok(recorded) = recorded else { return };
        if let Some(warning) = &recorded.warning {
            self.notice(warning);
        }
        match &mut *self.health.lock() {
            Health::HeldBack(latest) => *latest = Some(recorded.entries),
            Health::Flowing => self.emit(Event::Health {
                tool_servers: recorded.entries,
            }),
        }
    }

    /// Reports the starts so far once they are in the log, and from then on each by itself.
    pub(super) async fn release_health(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.health_jobs.send(HealthJob::Flush(done));
        let _ = timeout(HEALTH_TIMEOUT, flushed).await;
        let mut health = self.health.lock();
        if let Health::HeldBack(Some(tool_servers)) =
            std::mem::replace(&mut *health, Health::Flowing)
        {
            self.emit(Event::Health { tool_servers });
        }
    }

    pub(super) async fn close(&self, failure: Option<Error>, reason: Ending) {
        self.release_health().await;
        if let Some(error) = failure {
            self.error(error.fatal());
        }
        if let Some(audit) = self.audit.clone() {
            let _ = spawn_blocking(move || audit.close(reason)).await;
        }
        self.outbox.close();
    }
}

/// Whose attempt this is, without what the file does not say.
fn about(config: &Config) -> Value {
    let snapshot = config.grant_snapshot.as_ref();
    let fields = [
        ("labels", json!(config.labels)),
        ("caller", json!(config.caller)),
        ("agent_id", json!(snapshot.map(|s| &s.agent_id))),
        ("contract_id", json!(snapshot.map(|s| &s.contract_id))),
    ];
    let given = |(_, value): &(&str, Value)| !value.is_null() && *value != json!({});
    fields.into_iter().filter(given).collect()
}
