//! Gets a login from the tool's own place, outside the agent's confinement.

use std::ffi::OsString;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use zeroize::Zeroizing;

use crate::catalog::logins::forge::Forge;
use crate::catalog::logins::{aws, npmrc, variable};
use crate::process::Keeper;
use crate::process::helper;
use crate::secret::Secret;
use crate::vault::MOST_BYTES;

/// Long enough for a keyring to ask for its password.
const TIMEOUT: Duration = Duration::from_secs(60);
const NO_PROMPTS: [(&str, &str); 3] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
];

/// A token; or for AWS the key's ID, the key, and perhaps a session token.
#[derive(Clone)]
pub(super) struct Credential {
    pub values: Vec<Secret>,
    pub expires: Option<DateTime<Utc>>,
}

impl From<Secret> for Credential {
    fn from(value: Secret) -> Self {
        Self {
            values: vec![value],
            expires: None,
        }
    }
}

/// Where the owner has a login.
pub(super) enum Source {
    /// With its `HOST[:PORT]`.
    Forge(&'static Forge, String),
    /// The key of its line in `~/.npmrc`.
    Npm(String),
    /// The profile, if the attempt file names one.
    Aws(Option<String>),
}

/// It runs the tools as helpers, which take nothing from the agent's workspace.
pub(super) struct Fetcher {
    pub keeper: Keeper,
    pub env: Vec<(OsString, OsString)>,
}

impl Fetcher {
    /// The error says what the owner can do. It quotes no tool, since the agent reads it too.
    pub(super) async fn fetch(&self, source: &Source) -> Result<Credential, String> {
        match source {
            Source::Forge(forge, host) => self.forge(forge, host).await.ok_or_else(|| {
                let tool = forge.helper[0];
                format!("neither {tool} nor git has a login for {host}; run `{tool} auth login`")
            }),
            Source::Npm(key) => {
                let text = npmrc::FILE.text();
                let entry = npmrc::entries(&text)
                    .filter(|entry| entry.key == key)
                    .last();
                let secret = entry.and_then(|entry| entry.secret());
                let missing = || format!("~/.npmrc has no value for {key}; run `npm login`");
                secret.map(Credential::from).ok_or_else(missing)
            }
            Source::Aws(profile) => self.aws(profile.as_deref()).await.ok_or_else(|| {
                let profile = profile.clone().unwrap_or_else(aws::current_profile);
                format!(
                    "the AWS profile {profile} has no credentials; `aws configure \
                     export-credentials` says why"
                )
            }),
        }
    }

    async fn forge(&self, forge: &Forge, host: &str) -> Option<Credential> {
        if let Some(credential) = self.ask(forge.helper, forge, host).await {
            return Some(credential);
        }
        match forge.token_variable(host).and_then(variable) {
            Some(token) => Some(Secret::new(token).into()),
            None => self.ask(&["git", "credential", "fill"], forge, host).await,
        }
    }

    async fn ask(&self, helper: &[&str], forge: &Forge, host: &str) -> Option<Credential> {
        let question = format!("protocol=https\nhost={host}\n\n");
        git_credential(&self.run(helper, forge.settings, &question).await?)
    }

    /// Without the CLI, a key that is written in the files or the variables still works.
    async fn aws(&self, profile: Option<&str>) -> Option<Credential> {
        let flag = profile.map(|name| format!("--profile={name}"));
        let command = Vec::from_iter(aws::EXPORT.into_iter().chain(flag.as_deref()));
        if let Some(output) = self.run(&command, &[], "").await {
            return aws_credential(&output);
        }
        let in_variables = aws::KEYS.map(|key| variable(&key.to_uppercase()));
        let name = profile.map_or_else(aws::current_profile, String::from);
        let values = match in_variables {
            [Some(_), Some(_), _] if profile.is_none() => in_variables,
            // Beside a role, the key is the one that assumes it.
            _ if aws::setting(&name, "role_arn").is_some() => return None,
            _ => aws::KEYS.map(|key| aws::setting(&name, key)),
        };
        let values = Vec::from_iter(values.into_iter().map_while(|it| it.map(Secret::new)));
        let expires = None;
        (values.len() > 1).then_some(Credential { values, expires })
    }

    /// What the command prints, if it succeeds.
    async fn run(
        &self,
        command: &[&str],
        settings: &[(&str, &str)],
        input: &str,
    ) -> Option<Zeroizing<String>> {
        let words = Vec::from_iter(command.iter().map(|word| word.to_string()));
        let mut env = self.env.clone();
        for (name, value) in NO_PROMPTS.iter().chain(settings) {
            env.retain(|(other, _)| other != name);
            env.push((name.into(), value.into()));
        }
        let run = helper::run(
            &self.keeper,
            &words,
            env,
            input.as_bytes(),
            Some(MOST_BYTES),
        );
        let output = tokio::time::timeout(TIMEOUT, run).await.ok()?.ok()?;
        let text = str::from_utf8(&output.stdout).ok()?;
        output.exit.success().then(|| text.to_owned().into())
    }
}

/// An answer in git's credential protocol.
fn git_credential(answer: &str) -> Option<Credential> {
    let value = |key| answer.lines().find_map(|line| line.strip_prefix(key));
    let expires = value("password_expiry_utc=").and_then(|seconds| seconds.parse().ok());
    let password = value("password=").filter(|password| !password.is_empty())?;
    Some(Credential {
        values: vec![Secret::new(password.into())],
        expires: expires.and_then(DateTime::from_timestamp_secs),
    })
}

/// The output of a `credential_process`.
pub(super) fn aws_credential(json: &str) -> Option<Credential> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Output {
        access_key_id: Secret,
        secret_access_key: Secret,
        session_token: Option<Secret>,
        expiration: Option<DateTime<Utc>>,
    }
    let output: Output = serde_json::from_str(json).ok()?;
    let mut values = vec![output.access_key_id, output.secret_access_key];
    values.extend(output.session_token.filter(|it| !it.expose().is_empty()));
    let expires = output.expiration;
    Some(Credential { values, expires })
}
