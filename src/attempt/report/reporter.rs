//! The one way out of an attempt for events, notices, audit records and health entries.
//! It takes them as they are and scrubs each once; the outbox and the audit log take nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::outbox::Outbox;
use super::traces::Traces;
use crate::attempt::options::Log;
use crate::attempt::{End, Error, Event, Mode, Options};
use crate::audit::stderr::StderrLog;
use crate::audit::{self, AuditLog, Call, Ending, Heading, Sent};
use crate::config::Config;
use crate::health::{HealthEntry, HealthLog};
use crate::host_env::HostEnv;
use crate::otlp::Exporter;
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::Values;

/// How long a health log that is locked or slow is waited for.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::attempt) struct Reporter {
    /// The attempt's id.
    pub id: String,
    pub outbox: Outbox,
    pub scrubber: Scrubber,
    audit: Option<AuditLog>,
    audit_required: bool,
    was_ready: AtomicBool,
    stderr: Arc<StderrLog>,
    traces: Option<Traces>,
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
    pub(in crate::attempt) fn new(options: &Options, config: &Config, env: &HostEnv) -> Arc<Self> {
        let (scrubber, sink) = (Scrubber::default(), options.log.clone());
        let log: Log = Arc::new({
            let scrubber = scrubber.clone();
            move |text: &str| sink(&scrubber.text(text.as_bytes()))
        });
        let warn = log.clone();
        let id = audit::new_id();
        let audit = (!matches!(options.mode, Mode::Check)).then(|| {
            let heading = Heading {
                attempt: id.clone(),
                about: scrubber.scrub(about(config, options, env)),
            };
            let most = config.limits.audit_bytes;
            AuditLog::open(&options.state_dir, heading, most, move |text| warn(&text))
        });
        let traces = config.otlp.clone().filter(|_| audit.is_some()).map(|otlp| {
            let warn = log.clone();
            let exporter = Exporter::start(otlp.url.clone(), &id, move |text| warn(&text));
            Traces {
                exporter,
                otlp,
                caller: config.caller.clone(),
                labels: config.labels.clone(),
                values: Mutex::default(),
            }
        });
        // With no secret to wait for, even a start that fails early has its span.
        if let Some(traces) = &traces
            && traces.otlp.secrets().next().is_none()
        {
            traces.set_secrets(&Values::new());
        }
        let (health_jobs, mut jobs) = mpsc::unbounded_channel();
        let reporter = Arc::new(Self {
            stderr: Arc::new(StderrLog::new(&options.state_dir, &id)),
            audit_required: config.audit_required,
            traces,
            was_ready: AtomicBool::new(false),
            id,
            outbox: Outbox::default(),
            scrubber,
            audit,
            log,
            call_events: options.mode.run().is_none(),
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

    pub(in crate::attempt) fn emit(&self, event: Event) {
        self.was_ready
            .fetch_or(matches!(event, Event::Ready(_)), Relaxed);
        self.outbox.push(self.scrubber.scrub(event));
    }

    pub(in crate::attempt) fn notice(&self, text: &str) {
        (self.log)(text);
    }

    pub(in crate::attempt) fn note(&self, event: &str, fields: Value) {
        if let Some(audit) = &self.audit {
            audit.note(event, &self.scrubber.scrub(fields));
        }
    }

    pub(in crate::attempt) fn error(&self, error: Error) {
        self.note("error", json!(error));
        self.emit(Event::Error(error));
    }

    /// Passes on a whole `message` or `wake` event of the messages server.
    pub(in crate::attempt) fn relay(&self, mut event: Value) {
        let fields = event.as_object_mut();
        self.emit(
            match fields.and_then(|fields| fields.shift_remove("event")) {
                Some(kind) if kind == "wake" => Event::Wake(event),
                _ => Event::Message(event),
            },
        );
    }

    pub(in crate::attempt) fn sent(&self, sent: Sent) {
        if let Some(audit) = &self.audit {
            audit.sent(self.scrubber.scrub(sent));
        }
    }

    pub(in crate::attempt) async fn flushed(&self) {
        if let Some(audit) = &self.audit {
            audit.flushed().await;
        }
    }

    /// `None` unless a call must be in the log before it is sent.
    pub(in crate::attempt) fn receipt(&self) -> Option<impl Future<Output = bool> + use<>> {
        self.audit
            .as_ref()
            .filter(|_| self.audit_required)
            .map(AuditLog::receipt)
    }

    pub(in crate::attempt) fn stderr(&self, slug: &str, text: String) {
        if self.audit.is_some() {
            self.stderr.write(slug, self.scrubber.scrub(text));
        }
    }

    /// For the collector's headers.
    pub(in crate::attempt) fn set_secrets<'a>(
        &self,
        changed: impl IntoIterator<Item = (&'a String, &'a Secret)>,
    ) {
        if let Some(traces) = &self.traces {
            traces.set_secrets(changed);
        }
    }

    pub(in crate::attempt) fn called(&self, call: Call) {
        let call = self.scrubber.scrub(call);
        if let Some(audit) = &self.audit {
            audit.call(call.clone());
        }
        if let Some(traces) = &self.traces {
            traces.exporter.call(&call);
        }
        if self.call_events {
            self.outbox.push_call(call);
        }
    }

    pub(in crate::attempt) fn started(&self, slug: &str, started: bool) {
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
    pub(in crate::attempt) async fn release_health(&self) {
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

    pub(in crate::attempt) async fn close(&self, failure: Option<Error>, reason: Ending) {
        let was_ready = self.was_ready.load(Relaxed) && failure.is_none();
        self.release_health().await;
        if let Some(error) = failure {
            self.error(error.fatal());
        }
        let stderr = self.stderr.clone();
        if let Ok(bytes @ 1..) = spawn_blocking(move || stderr.close()).await {
            self.note("stderr_lost", json!({ "bytes": bytes }));
        }
        if let Some(audit) = self.audit.clone() {
            let audit_head = spawn_blocking(move || audit.close(reason))
                .await
                .unwrap_or_default();
            if was_ready {
                self.emit(Event::End(End { audit_head }));
            }
        }
        if let Some(traces) = &self.traces {
            let labels = self.scrubber.scrub(json!(traces.labels));
            if let unsent @ 1.. = traces.exporter.close(reason, &labels).await {
                self.notice(&format!("{unsent} spans did not reach the OTLP collector"));
            }
        }
        self.outbox.close();
    }
}

/// Whose attempt this is, without what the file does not say.
fn about(config: &Config, options: &Options, env: &HostEnv) -> Value {
    let folder = Some(env.workspace.to_string_lossy()).filter(|folder| !folder.is_empty());
    let snapshot = config.grant_snapshot.as_ref();
    let fields = [
        ("folder", json!(folder)),
        ("program", json!(options.mode.run().map(|run| &run.program))),
        ("labels", json!(config.labels)),
        ("caller", json!(config.caller)),
        ("agent_id", json!(snapshot.map(|s| &s.agent_id))),
        ("contract_id", json!(snapshot.map(|s| &s.contract_id))),
    ];
    let given = |(_, value): &(&str, Value)| !value.is_null() && *value != json!({});
    fields.into_iter().filter(given).collect()
}
