//! Binds the tokens of well-known servers to their hosts, so that those servers get placeholders.
//! A wrong binding breaks a server, so one that is set up in any unusual way is left alone.

use std::collections::BTreeMap;
use std::path::Path;

use toml::{Table, Value};

/// Where a variable's token is sent.
enum Host {
    Fixed(&'static str),
    /// The host of the URL in this variable.
    OfUrl(&'static str),
}

struct Known {
    package: &'static str,
    program: &'static str,
    tokens: &'static [(&'static str, Host)],
}

/// tests/interop/agents/test_placeholders.py runs each of these servers with each variable.
const KNOWN: [Known; 3] = [
    Known {
        package: "@modelcontextprotocol/server-github",
        program: "mcp-server-github",
        tokens: &[(
            "GITHUB_PERSONAL_ACCESS_TOKEN",
            Host::Fixed("api.github.com"),
        )],
    },
    Known {
        package: "@notionhq/notion-mcp-server",
        program: "notion-mcp-server",
        tokens: &[("NOTION_TOKEN", Host::Fixed("api.notion.com"))],
    },
    Known {
        package: "mcp-atlassian",
        program: "mcp-atlassian",
        tokens: &[
            ("JIRA_API_TOKEN", Host::OfUrl("JIRA_URL")),
            ("JIRA_PERSONAL_TOKEN", Host::OfUrl("JIRA_URL")),
            ("CONFLUENCE_API_TOKEN", Host::OfUrl("CONFLUENCE_URL")),
            ("CONFLUENCE_PERSONAL_TOKEN", Host::OfUrl("CONFLUENCE_URL")),
        ],
    },
];

/// A variable with one of these in its name changes where or how a server connects.
const UNUSUAL: [&str; 7] = [
    "PROXY", "SSL", "TLS", "CERT", "OAUTH", "BASE_URL", "REGISTRY",
];

/// The `hosts` of each secret, by its name, that these servers use only as a well-known token.
pub(crate) fn hosts(servers: &[&Table]) -> BTreeMap<String, Vec<String>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for (secret, host) in servers.iter().filter_map(|keys| tokens(keys)).flatten() {
        hosts.entry(secret).or_default().push(host);
    }
    let all = serde_json::json!(servers).to_string();
    hosts.retain(|secret, hosts| {
        let is_only_use = all.matches(&format!("${{secret:{secret}}}")).count() == hosts.len();
        hosts.sort();
        hosts.dedup();
        is_only_use
    });
    hosts
}

/// The secrets that a well-known server takes as tokens, each with its host.
fn tokens(keys: &Table) -> Option<Vec<(String, String)>> {
    let (known, env) = (recognise(keys)?, keys.get("env")?.as_table()?);
    let passed = strings(keys, "pass_env");
    let mut names = env.keys().map(String::as_str).chain(passed);
    if names.any(|name| {
        UNUSUAL
            .iter()
            .any(|word| name.to_uppercase().contains(word))
    }) {
        return None;
    }
    let token = |(variable, host): &(&str, Host)| {
        let value = env.get(*variable)?.as_str()?;
        let secret = value.strip_prefix("${secret:")?.strip_suffix('}')?;
        let host = match host {
            Host::Fixed(host) => (*host).to_owned(),
            Host::OfUrl(variable) => https_host(env.get(*variable)?.as_str()?)?,
        };
        Some((secret.to_owned(), host))
    };
    let found: Vec<_> = known.tokens.iter().filter_map(token).collect();
    // A second service at an unknown, perhaps private, address could not be reached any more.
    let given = known
        .tokens
        .iter()
        .filter(|(name, _)| env.contains_key(*name));
    (given.count() == found.len()).then_some(found)
}

/// Only without arguments of its own, which could name another host.
fn recognise(keys: &Table) -> Option<&'static Known> {
    let program = Path::new(keys.get("command")?.as_str()?)
        .file_name()?
        .to_str()?;
    let args = strings(keys, "args").filter(|arg| !matches!(*arg, "-y" | "--yes" | "--no-install"));
    let args: Vec<_> = args.collect();
    let is_version = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    KNOWN.iter().find(|known| match (program, &args[..]) {
        ("npx" | "uvx", [package]) => package.strip_prefix(known.package).is_some_and(|rest| {
            let version = rest.strip_prefix('@').or(rest.strip_prefix("=="));
            version.map_or(rest.is_empty(), is_version)
        }),
        (program, []) => program == known.program,
        _ => false,
    })
}

fn strings<'a>(keys: &'a Table, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let items = keys.get(key).and_then(Value::as_array);
    items.into_iter().flatten().filter_map(Value::as_str)
}

fn https_host(text: &str) -> Option<String> {
    let url = url::Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https")?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-');
    let host = url.host_str().filter(|host| host.chars().all(is_plain))?;
    Some(
        url.port()
            .map_or(host.to_owned(), |port| format!("{host}:{port}")),
    )
}
