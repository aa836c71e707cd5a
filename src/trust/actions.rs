//! Each thing that an attempt file would run or read, in words for the question about a new file.

use crate::config::flags::quoted;
use crate::config::{
    Config, Isolation, OAuthResource, Part, SecretHost, SecretSource, Server, Template, Transport,
};
use crate::text::{harmless, sha256};

/// One thing that a file would do.
pub(super) struct Action {
    /// Version 1 of a record holds digests of this, so rewording one asks about it again.
    what: String,
    words: Vec<String>,
}

impl Action {
    fn new(what: impl Into<String>, words: impl IntoIterator<Item = impl ToString>) -> Self {
        let words = words.into_iter().map(|word| word.to_string()).collect();
        let what = what.into();
        Self { what, words }
    }

    pub(super) fn digest(&self) -> String {
        sha256(
            serde_json::json!([self.what, self.words])
                .to_string()
                .as_bytes(),
        )
    }

    pub(super) fn line(&self) -> String {
        let words: Vec<_> = self.words.iter().map(|word| quoted(word)).collect();
        harmless(&format!("- {}: {}", self.what, words.join(" "))).into_owned()
    }
}

pub(super) fn of(config: &Config) -> Vec<Action> {
    let secrets = config.secrets.iter();
    let secrets = secrets.map(|(name, spec)| (format!("the secret {name}"), &spec.source));
    let bearer = config
        .bearer
        .iter()
        .map(|source| ("the agent's bearer".into(), source));
    let mut all: Vec<_> = secrets.chain(bearer).filter_map(source).collect();
    let folder = config.credentials_dir.iter();
    all.extend(folder.map(|folder| Action::new("read secrets from", [folder.display()])));
    let approver = config.approver.iter();
    all.extend(approver.map(|words| Action::new("run unconfined, as the approver", words)));
    all.extend(config.servers.iter().filter_map(server));
    all.extend(config.servers.iter().filter_map(sign_in));
    all.extend(config.servers.iter().filter_map(authority));
    for (name, spec) in &config.secrets {
        let what = format!("let programs send the secret {name} to");
        all.extend(
            spec.hosts
                .iter()
                .map(|entry| Action::new(what.as_str(), [place(entry)])),
        );
    }
    let variables = config.agent.env.iter();
    all.extend(variables.map(|entry| Action::new("give the agent", [pair(entry)])));
    if let Some(otlp) = &config.otlp {
        let words = std::iter::once(otlp.url.clone()).chain(otlp.headers.iter().map(pair));
        all.push(Action::new("send spans to", words));
    }
    if config.agent.isolation == Isolation::None {
        all.push(Action::new("confine nothing", ["agent.isolation=none"]));
    }
    all
}

fn source((whose, source): (String, &SecretSource)) -> Option<Action> {
    let (verb, words) = match source {
        SecretSource::Value(_) => return None,
        SecretSource::Command(words) => ("run unconfined", words.clone()),
        SecretSource::Env(name) => ("read a variable", vec![name.clone()]),
        SecretSource::Stored(name) => ("read a stored secret", vec![name.clone()]),
        SecretSource::File(path) => ("read a file", vec![path.display().to_string()]),
        SecretSource::Dotenv { path, key } => {
            ("read a file", vec![path.display().to_string(), key.clone()])
        }
    };
    Some(Action::new(format!("{verb}, for {whose}"), words))
}

fn server(server: &Server) -> Option<Action> {
    let slug = &server.slug;
    match &server.transport {
        Transport::Stdio {
            command,
            args,
            env,
            pass_env,
            cwd,
            ..
        } => {
            let mut words: Vec<_> = pass_env
                .iter()
                .map(|name| format!("{name}=${name}"))
                .collect();
            words.extend(env.iter().map(pair).chain([command.clone()]));
            words.extend(args.iter().map(written));
            let cwd = cwd.iter().map(|cwd| format!(" in {}", cwd.display()));
            let reveal = server
                .reveal
                .iter()
                .map(|path| format!(", reading {}", path.display()));
            let how: String = cwd.chain(reveal).collect();
            Some(Action::new(format!("run the server {slug}{how}"), words))
        }
        Transport::Remote {
            url,
            query,
            headers,
            ..
        } => {
            let query = query.iter().map(|query| written(&query.template));
            let words = std::iter::once(url.clone())
                .chain(query)
                .chain(headers.iter().map(pair));
            Some(Action::new(format!("connect to the server {slug}"), words))
        }
        Transport::Messages(_) | Transport::Memory(_) => None,
    }
}

/// With the URL, since the server there says where the client's secret goes.
fn sign_in(server: &Server) -> Option<Action> {
    let (Some(oauth), Transport::Remote { url, .. }) = (&server.oauth, &server.transport) else {
        return None;
    };
    let mut words = vec![url.clone()];
    let client = oauth.client_id.iter().chain(&oauth.client_metadata_url);
    words.extend(client.map(|client| format!("client={client}")));
    let secret = oauth.client_secret.iter();
    words.extend(secret.map(|name| format!("client_secret=${{secret:{name}}}")));
    let scopes = oauth.scopes.iter().flatten();
    words.extend(scopes.map(|scope| format!("scope={scope}")));
    words.extend(oauth.issuer.iter().map(|issuer| format!("issuer={issuer}")));
    match &oauth.resource {
        OAuthResource::Discovered => {}
        OAuthResource::Fixed(resource) => words.push(format!("resource={resource}")),
        OAuthResource::Omitted => words.push("resource=false".into()),
    }
    words.extend(oauth.assume_pkce.then(|| "assume_pkce=true".into()));
    let parameters = oauth.parameters.iter();
    words.extend(parameters.map(|(name, value)| format!("parameters.{name}={value}")));
    let what = format!("sign in with OAuth, for the server {}", server.slug);
    Some(Action::new(what, words))
}

/// Whoever has its key can pose as a host that gets a secret.
fn authority(server: &Server) -> Option<Action> {
    let files = match &server.transport {
        Transport::Stdio { ca_files, .. } | Transport::Remote { ca_files, .. } => ca_files,
        Transport::Messages(_) | Transport::Memory(_) => return None,
    };
    let what = format!("trust certificates, for the server {}", server.slug);
    (!files.is_empty()).then(|| Action::new(what, files.iter().map(|file| file.display())))
}

fn place(entry: &SecretHost) -> String {
    let host = &entry.host;
    let method = entry.method.as_ref().map(|method| format!("{method} "));
    format!(
        "{}{host}:{}{}",
        method.unwrap_or_default(),
        entry.port,
        entry.path
    )
}

fn pair((name, value): &(String, Template)) -> String {
    format!("{name}={}", written(value))
}

fn written(template: &Template) -> String {
    let part = |part: &Part| match part {
        Part::Text(text) => text.replace("${", "$${"),
        Part::Secret(name) => format!("${{secret:{name}}}"),
        Part::SecretFile(mark) => format!("${{secret_file:{}}}", mark.trim_matches('\0')),
        Part::Caller(name) => format!("${{caller:{name}}}"),
    };
    template.0.iter().map(part).collect()
}
