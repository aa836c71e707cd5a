//! The owner's logins that the agent's shell may use.

use super::{Host, Rules};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Github,
    Gitlab,
    Npm,
    Aws,
    Postgres,
}

#[derive(Debug, Clone)]
pub(crate) struct Login {
    pub service: Service,
    /// `login:NAME`, which stands where a server's slug would.
    pub slug: String,
    pub rules: Option<Rules>,
    /// Used in place of the login that the tool has.
    pub secret: Option<String>,
    /// A self-hosted service, and its port.
    pub host: Option<(Host, Option<u16>)>,
    /// An AWS profile.
    pub profile: Option<String>,
}

impl Service {
    pub(crate) const ALL: [Self; 5] = [
        Self::Github,
        Self::Gitlab,
        Self::Npm,
        Self::Aws,
        Self::Postgres,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Github => "github",
            Self::Gitlab => "gitlab",
            Self::Npm => "npm",
            Self::Aws => "aws",
            Self::Postgres => "postgres",
        }
    }

    /// A rule as it must be spelt to match. A forge ignores the case of a path or a repository, so
    /// requests are named with those in lower case.
    pub(crate) fn folded(self, rule: &str) -> String {
        let (Self::Github | Self::Gitlab, Some((verb, rest))) = (self, rule.split_once(' ')) else {
            return rule.into();
        };
        let end = match verb {
            "query" | "mutation" | "subscription" => 0,
            _ if verb.starts_with(char::is_uppercase) || rest.starts_with('/') => rest.len(),
            // A ref keeps its case, and so does a pattern that may be for a GraphQL field.
            _ if verb.contains('*') && !rest.contains('/') => 0,
            _ => rest.find(' ').or(rest.find("*refs/")).unwrap_or(rest.len()),
        };
        let place = rest[..end].to_lowercase();
        // A repository is often written as it stands in a remote's URL.
        let repository = place
            .strip_suffix(".git")
            .filter(|_| !place.starts_with('/'));
        format!("{verb} {}{}", repository.unwrap_or(&place), &rest[end..])
    }
}
