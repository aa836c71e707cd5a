//! OAuth providers that depart from the MCP specification, and the `oauth` keys that they need.
//!
//! The facts are from their users' reports. tests/it/oauth/providers.rs has a mock of each.

use url::Url;

/// The errors by which a token endpoint says that a refresh token will never work again: the
/// standard one, GitHub's and Slack's.
pub(crate) const DEAD_REFRESH_TOKEN: [&str; 3] = [
    "invalid_grant",
    "bad_refresh_token",
    "invalid_refresh_token",
];

pub(crate) struct Provider {
    /// Patterns for the server's host, in which `*` stands for any text.
    hosts: &'static [&'static str],
    /// If any are given, the server's path is one of these.
    paths: &'static [&'static str],
    /// The keys of the `oauth` table, as TOML.
    keys: &'static str,
    /// Why it needs them, for a comment in the attempt file.
    pub reason: &'static str,
}

const ATLASSIAN: &str = "Atlassian's metadata names another issuer, and many sites allow only 127.0.0.1 as the redirect.";

/// The first that fits counts.
const PROVIDERS: [Provider; 5] = [
    Provider {
        hosts: &["mcp.atlassian.com"],
        paths: &["/v1/mcp", "/v1/sse"],
        keys: "issuer = 'https://cf.mcp.atlassian.com'\nredirect_host = '127.0.0.1'",
        reason: ATLASSIAN,
    },
    Provider {
        hosts: &["mcp.atlassian.com"],
        paths: &[],
        keys: "issuer = 'https://auth.atlassian.com'\nredirect_host = '127.0.0.1'",
        reason: ATLASSIAN,
    },
    Provider {
        hosts: &[
            "mcp.dev.azure.com",
            "mcp.businesscentral.dynamics.com",
            "*.svc.cloud.microsoft",
        ],
        paths: &[],
        keys: "issuer = 'https://login.microsoftonline.com/{tenantid}/v2.0'\nresource = false\nassume_pkce = true",
        reason: "Microsoft Entra names no tenant in its issuer, refuses `resource`, and lists no PKCE method.",
    },
    Provider {
        hosts: &[
            "bedrock-agentcore.*.amazonaws.com",
            "*.bedrock-agentcore.*.amazonaws.com",
        ],
        paths: &[],
        keys: "assume_pkce = true",
        reason: "Amazon Cognito, which AgentCore usually signs in with, lists no PKCE method.",
    },
    Provider {
        hosts: &["*.googleapis.com"],
        paths: &[],
        keys: "parameters = { access_type = 'offline', prompt = 'consent' }",
        reason: "Without these parameters Google gives no refresh token, and a login lasts an hour.",
    },
];

impl Provider {
    /// The provider behind the MCP server at `url`, if it is one that needs keys.
    pub(crate) fn of(url: &str) -> Option<&'static Self> {
        let url = Url::parse(url).ok()?;
        let host = url.host_str()?;
        let path = url.path().trim_end_matches('/');
        let fits = |pattern: &&str| crate::plan::Pattern::new(pattern).matches(host);
        PROVIDERS.iter().find(|provider| {
            provider.hosts.iter().any(fits)
                && (provider.paths.is_empty() || provider.paths.contains(&path))
        })
    }

    pub(crate) fn keys(&self) -> toml::Table {
        self.keys.parse().unwrap_or_default()
    }
}
