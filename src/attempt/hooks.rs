//! The attempt, as the hosted servers see it.

use std::pin::Pin;
use std::sync::Arc;

use super::approvals::Approvals;
use super::network::Networks;
use super::report::reporter::Reporter;
use crate::audit::{Call, Sent};
use crate::hosted::{Answer, Owner, Question};

/// It takes texts as they are: the reporter and the approvals scrub them.
pub(super) struct Hooks {
    pub reporter: Arc<Reporter>,
    pub approvals: Arc<Approvals>,
    pub networks: Arc<Networks>,
}

impl Owner for Hooks {
    fn started(&self, slug: &str, answered: bool) {
        self.reporter.started(slug, answered);
    }

    fn sent(&self, sent: Sent) {
        self.reporter.sent(sent);
    }

    fn flushed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let reporter = self.reporter.clone();
        Box::pin(async move { reporter.flushed().await })
    }

    fn receipt(&self) -> Option<Pin<Box<dyn Future<Output = bool> + Send>>> {
        Some(Box::pin(self.reporter.receipt()?))
    }

    fn stderr(&self, slug: &str, text: String) {
        self.reporter.stderr(slug, text);
    }

    fn called(&self, call: Call) {
        self.reporter.called(call);
    }

    fn network_faults(&self, slug: &str, since: tokio::time::Instant) -> Vec<String> {
        self.networks.egress.faults_since(slug, since)
    }

    fn notice(&self, slug: &str, text: &str) {
        self.reporter.notice(&format!("the server {slug} {text}"));
    }

    fn ask(&self, question: Question) -> Pin<Box<dyn Future<Output = Answer> + Send>> {
        let approvals = self.approvals.clone();
        Box::pin(async move { approvals.ask_about_call(question).await })
    }
}
