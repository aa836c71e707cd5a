//! The hosts without which a CLI cannot work. `agent.network` need not list them.

use std::ffi::OsString;

use super::setup::Client;
use crate::config::{HostPattern, Network, NetworkEntry};

impl Client {
    /// The host of its model, and those that keep its login alive. None for updates or telemetry.
    pub(crate) fn own_hosts(self, env: &[(OsString, OsString)]) -> Network {
        let (variable, model, others): (_, _, &[&str]) = match self {
            Self::Claude => (
                Some("ANTHROPIC_BASE_URL"),
                "api.anthropic.com",
                &["platform.claude.com", "claude.ai"],
            ),
            Self::Codex => (
                Some("OPENAI_BASE_URL"),
                "api.openai.com",
                &["chatgpt.com", "auth.openai.com"],
            ),
            Self::Gemini => (
                Some("GOOGLE_GEMINI_BASE_URL"),
                "generativelanguage.googleapis.com",
                &["cloudcode-pa.googleapis.com", "oauth2.googleapis.com"],
            ),
            Self::Opencode => (None, "opencode.ai", &["models.opencode.ai"]),
        };
        // Only from the environment: a settings file may be one that an agent has written.
        let url = env
            .iter()
            .rfind(|(name, _)| name.to_str() == variable && variable.is_some());
        let gateway = url.and_then(|(_, url)| entry_for(url.to_str()?));
        let model = gateway.or_else(|| model.parse().ok());
        let others = others.iter().filter_map(|host| host.parse().ok());
        model.into_iter().chain(others).collect()
    }
}

fn entry_for(url: &str) -> Option<NetworkEntry> {
    let url = url::Url::parse(url).ok()?;
    Some(NetworkEntry {
        host: HostPattern::Exact(url.host_str()?.parse().ok()?),
        port: url.port(),
    })
}
