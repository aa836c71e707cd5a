//! The credentials in the entries of MCP servers, in a CLI's or an editor's config. With one, the
//! agent could call a service past the gate. The rest of a config is left alone, since the CLI needs
//! its model's key and its hooks as they are.
//!
//! A host that cannot mask a file starts no agent beside one that needs it. So here, unlike in a
//! `.env` file, a value is a setting unless it shows a credential.

use std::ops::Range;
use std::path::Path;

use url::Url;
use uuid::Uuid;

use crate::catalog::sensitive::{
    holds_secret, is_identifier_name, is_placeholder, is_secret_name, is_setting_name, is_token,
    last_word, listed, runs,
};
use crate::config::is_loopback;
use crate::config::scalars::{Scalars, scalars};
use crate::isolation::credentials;

/// The keys under which the clients list their servers.
const SERVER_TABLES: &str = "mcpServers servers mcp_servers mcp.servers mcp context_servers";
const ADDRESSES: [&str; 3] = ["url", "httpUrl", "serverUrl"];
/// How each reference begins and ends that a client or a shell fills in, or that `init` has left.
const REFERENCES: [(&str, char); 5] = [
    ("${", '}'),
    ("$(", ')'),
    ("{env:", '}'),
    ("{file:", '}'),
    ("<mcp-valet:", '>'),
];
/// What a reference is read as. It is too short to be taken for a credential.
const FILLED: &str = "~";
const SHORTEST_KEY: usize = 8;
const SHORTEST_PASSWORD: usize = 4;

/// Where each value with a credential stands in `text`, with its quotes.
pub(super) fn find(file: &Path, text: &str) -> Vec<Range<usize>> {
    // A snippet from a server's README often has no table around it.
    let is_all_servers = file.as_os_str().as_encoded_bytes().ends_with(b"mcp.json");
    let all = scalars(text);
    all.iter()
        .filter(|(at, _)| is_all_servers || at.iter().any(|step| listed(SERVER_TABLES, step)))
        .filter(|(at, scalar)| holds_key(name_at(at, &all), &without_references(&scalar.value)))
        .filter(|(at, _)| !is_for_this_machine(at, &all))
        .map(|(_, scalar)| scalar.range.clone())
        .collect()
}

/// A value's key, or in a list the flag before it.
fn name_at<'a>(at: &'a [String], all: &'a Scalars) -> &'a str {
    let Some((last, list)) = at.split_last() else {
        return "";
    };
    let Ok(index) = last.parse::<usize>() else {
        return last;
    };
    let before = index.checked_sub(1);
    flag(before.and_then(|it| value_at(all, list, &it.to_string())))
}

fn flag(word: Option<&str>) -> &str {
    word.filter(|it| it.starts_with('-') && !it.contains('='))
        .unwrap_or_default()
}

/// `text` may be one value, a header, a command line, a connection string or JSON.
fn holds_key(name: &str, text: &str) -> bool {
    if let Some((header, value)) = text.split_once(':')
        && listed("-H --header --headers", name)
    {
        return is_key(header, value.trim());
    }
    if text.starts_with('{') {
        let inner = scalars(text);
        let mut values = inner.iter();
        return values.any(|(at, scalar)| is_key(name_at(at, &inner), &scalar.value));
    }
    let words = text
        .split([' ', ';'])
        .map(|it| it.trim_matches(['"', '\'']));
    let before = [None].into_iter().chain(words.clone().map(Some));
    let in_word = |(before, word): (Option<&str>, &str)| match word.split_once('=') {
        Some((name, value)) if !name.contains(':') => is_key(name, value),
        _ => before.is_some() && is_key(flag(before), word),
    };
    text.contains("PRIVATE KEY") || is_key(name, text) || before.zip(words).any(in_word)
}

fn is_key(name: &str, value: &str) -> bool {
    if value.starts_with(['$', '%']) || value.starts_with("--") || is_placeholder(value) {
        return false;
    }
    if value.contains("://") {
        return Url::parse(value).is_ok_and(|url| is_in_url(&url));
    }
    if let Some((scheme, token)) = value.split_once(' ')
        && listed("basic bearer token", &scheme.to_lowercase())
    {
        return token.len() >= SHORTEST_KEY && !token.starts_with('$') && !token.contains(' ');
    }
    if !is_secret_name(name) {
        let is_one_run = runs(value).count() == 1 && Uuid::parse_str(value).is_err();
        return is_one_run
            && is_token(value)
            && !is_setting_name(name)
            && !is_identifier_name(name);
    }
    let is_path = value.starts_with(['/', '~', '.']) || value.ends_with(".json");
    let is_variable = value.contains('_') && !value.contains(char::is_lowercase);
    let is_mixed = value.contains(char::is_numeric)
        || value.contains(char::is_lowercase) && value.contains(char::is_uppercase);
    let ends = ["pass", "passphrase", "passwd", "password", "pwd"];
    let is_long = match ends.iter().any(|end| last_word(name).ends_with(end)) {
        true => value.len() >= SHORTEST_PASSWORD,
        false => value.len() >= SHORTEST_KEY && is_mixed && !value.contains(' '),
    };
    credentials::is_in_variable(name, value)
        && (is_long && !is_path && !is_variable || runs(value).any(is_token))
}

fn is_in_url(url: &Url) -> bool {
    let has_login = url.password().is_some_and(|it| is_key("password", it));
    let segments = url.path().split('/');
    let is_in_path = |(before, segment): (&str, &str)| match Uuid::parse_str(segment) {
        // After a word such as `tenants`, or at a provider of logins, it only names something.
        Ok(_) => url.as_str().contains("mcp") && !(before.len() > 1 && before.ends_with('s')),
        Err(_) => runs(segment).any(is_token),
    };
    // URLs can be nested without end, so one in the query is not taken apart.
    let is_in_query = |name: &str, value: &str| match value.contains("://") {
        true => holds_secret(value),
        false => is_key(name, value),
    };
    has_login && credentials::is_in_variable("", url.as_str())
        || is_key("", url.username())
        || url.query_pairs().any(|(name, it)| is_in_query(&name, &it))
        || url.scheme().starts_with("http")
            && segments.clone().zip(segments.skip(1)).any(is_in_path)
}

/// The default of a reference stays, since it is written out.
fn without_references(value: &str) -> String {
    let mut text = value.to_owned();
    for (start, end) in REFERENCES {
        let mut parts = text.split(start);
        let first = parts.next().unwrap_or_default().to_owned();
        text = parts.fold(first, |done, part| {
            let (inside, after) = part.split_once(end).unwrap_or((part, ""));
            done + inside.split_once(":-").map_or(FILLED, |(_, it)| it) + after
        });
    }
    text
}

/// A runner may write the attempt's own endpoints and bearer into a config for its agent.
fn is_for_this_machine(at: &[String], all: &Scalars) -> bool {
    let [entry @ .., table, _] = at else {
        return false;
    };
    let url = ADDRESSES.iter().find_map(|key| value_at(all, entry, key));
    let url = url.and_then(|url| Url::parse(url).ok());
    table.ends_with("headers") && url.is_some_and(|url| url.host_str().is_some_and(is_loopback))
}

fn value_at<'a>(all: &'a Scalars, table: &[String], key: &str) -> Option<&'a str> {
    Some(&all.get(&[table, &[key.to_owned()]].concat())?.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many values are found in an entry with these keys. `KEY!` stands for a random key.
    fn found(keys: &str) -> usize {
        let keys = keys.replace("KEY!", "x7Kq9w3Zt2mZ4pR8vT1w");
        let keys = keys.replace("UUID!", "123e4567-e89b-12d3-a456-426614174000");
        let text = format!(r#"{{"in": {{"mcpServers": {{"s": {{{keys}}}}}}}}}"#);
        assert!(!scalars(&text).is_empty(), "{text}");
        find("settings.json".as_ref(), &text).len()
    }

    #[test]
    fn a_key_is_found_wherever_an_entry_has_it() {
        let cases = r#""env": {"A_KEY": "short-1a"}
            "env": {"ANY": "KEY!"}
            "env": {"PGPASSWORD": "hunter"}
            "env": {"VAULT_SECRET_ID": "UUID!"}
            "env": {"AWS_SECRET_ACCESS_KEY": "/KEY!/a+b"}
            "env": {"A_KEY": "${A_KEY:-KEY!}"}
            "env": {"DB": "postgres://u:hunter2@${HOST}/d"}
            "env": {"DB": "Server=db.example;Password=hunter2"}
            "env": {"DSN": "https://KEY!@errors.example/1"}
            "env": {"HEADERS": "{\"Authorization\": \"Bearer plainletters\"}"}
            "env": {"PEM": "-----BEGIN PRIVATE KEY-----"}
            "headers": {"Authorization": "Bearer plainletters"}
            "settings": {"brave_api_key": "KEY!"}
            "oauth": {"clientSecret": "KEY!"}
            "apiKey": "KEY!"
            "url": "https://a.example/mcp?api_key=short-1a"
            "url": "https://mcp.example/UUID!/app"
            "args": ["mcp-remote", "https://a.example/s/KEY!/mcp"]
            "args": ["--header", "X-Api-Key: short-1a"]
            "args": ["--api-key", "short-1a"]
            "args": ["--token=short-1a"]
            "args": ["-k", "KEY!"]
            "args": ["-e", "DD_APP=KEY!"]
            "args": ["-c", "exec server --token 'short-1a'"]"#;
        let missed = Vec::from_iter(cases.lines().filter(|keys| found(keys) != 1));
        assert!(missed.is_empty(), "{missed:#?}");
    }

    #[test]
    fn urls_may_be_nested_to_any_depth() {
        let nested = "a://h?x=".repeat(20_000);
        assert_eq!(found(&format!(r#""url": "{nested}KEY!""#)), 1);
    }

    #[test]
    fn ordinary_settings_and_references_are_no_keys() {
        let cases = r#""env": {"JIRA_PROJECT_KEY": "PROJ", "AUTH": "none", "TOKEN_LIMIT": "25000"}
            "env": {"GOOGLE_APPLICATION_CREDENTIALS": "creds-1.json", "AZURE_TENANT": "UUID!"}
            "env": {"API_KEY": "sk-...", "B_KEY": "YOUR_API_KEY", "DB_PASSWORD": "postgres"}
            "env": {"EMBEDDER": "sentence-transformers/all-MiniLM-L6-v2", "MODEL": "Qwen2.5-Coder-32B"}
            "env": {"A_KEY": "$(op read a1)", "B_KEY": "op://vault/item1/field", "C_KEY": "%MY_KEY%"}
            "env": {"A_KEY": "$my_token1", "PASSWORD": "${input:password}", "B_KEY": "{env:B1}"}
            "env": {"A_KEY": "${A_KEY:-<mcp-valet:a-1>}", "KEY_FILE": "${HOME}/keys/Key1"}
            "env": {"DB": "postgres://app:dev-password@localhost/app", "D": "mysql://u:${P}@db.example"}
            "headers": {"Authorization": "Bearer ${input:token}", "A": "Bearer $MY_TOKEN"}
            "bearer_token_env_var": "S3_TOKEN", "description": "Token counter for GPT4 prompts"
            "args": ["--max-tokens=4096", "--auth-type=oauth", "-e", "AUTH_MODE=oauth", "-e", "A_TOKEN"]
            "args": ["-e", "GDRIVE_CREDENTIALS_PATH=/gdrive/credentials.json", "--api-key-env", "MY_KEY"]
            "args": ["-v", "mcp-session:/data", "-v", "/home/me/keys:/keys:ro", "run", "auth:mcp"]
            "args": ["--auth", "oauth2", "--no-auth", "serve", "--ssh-key", "~/.ssh/id_ed25519"]
            "args": ["--no-auth", "--port=3000", "--header", "Authorization:${AUTH}"]
            "args": ["-c", "server --token \"$MY_TOKEN\"", "a@sha256:0123456789abcdef0123456789abcdef"]
            "args": ["--from", "git+https://a.example/b@0123456789abcdef0123456789abcdef01234567"]
            "url": "https://dbc-a1b2345c-d6e7.cloud.example/api/2.0/mcp/tenants/UUID!/sql"
            "oauth": {"clientId": "KEY!", "authorizationUrl": "https://login.example/UUID!/oauth2"}
            "url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer KEY!"}"#;
        let wrong = Vec::from_iter(cases.lines().filter(|keys| found(keys) != 0));
        assert!(wrong.is_empty(), "{wrong:#?}");
    }
}
