//! The shared files of the AWS CLI and SDKs.

use super::{ToolFile, variable};

pub(crate) const CONFIG: ToolFile = ToolFile {
    variable: "AWS_CONFIG_FILE",
    in_home: ".aws/config",
};
pub(crate) const CREDENTIALS: ToolFile = ToolFile {
    variable: "AWS_SHARED_CREDENTIALS_FILE",
    in_home: ".aws/credentials",
};
pub(crate) const HOSTS: [&str; 3] = ["*.amazonaws.com", "*.amazonaws.com.cn", "*.api.aws"];
/// Prints a profile's credentials as a `credential_process` does, whatever their source.
pub(crate) const EXPORT: [&str; 4] = ["aws", "configure", "export-credentials", "--format=process"];
/// The key's ID, the key and the session token, as the files name them. In capitals they are the
/// variables.
pub(crate) const KEYS: [&str; 3] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
];
/// Each chooses the profile, and the first outranks the second.
pub(crate) const PROFILE_VARIABLES: [&str; 2] = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"];
/// What the agent's tools take for the key's ID, and what the key's placeholder looks like.
pub(crate) const KEY_ID: &str = "MCPVALETPLACEHOLDER0";
pub(crate) const KEY_FORM: &str = "Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0X";
/// The settings of a profile that the agent gets.
pub(crate) const SETTINGS: [&str; 2] = ["region", "output"];
/// A profile with one of these can log in.
const SOURCES: [&str; 6] = [
    "aws_access_key_id",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_session",
    "sso_start_url",
];

/// The profile that the owner's own commands use.
pub(crate) fn current_profile() -> String {
    let named = PROFILE_VARIABLES.into_iter().find_map(variable);
    named.unwrap_or_else(|| "default".into())
}

/// Each setting of a file, after its profile's name.
fn settings(text: &str) -> impl Iterator<Item = [&str; 3]> {
    let mut profile = "";
    text.lines().filter_map(move |line| {
        if let Some((name, _)) = line
            .trim()
            .strip_prefix('[')
            .and_then(|it| it.split_once(']'))
        {
            profile = name.strip_prefix("profile ").unwrap_or(name).trim();
        }
        let (key, value) = line.split_once('=')?;
        Some([profile, key.trim(), value.trim()])
    })
}

pub(crate) fn setting(profile: &str, key: &str) -> Option<String> {
    [CREDENTIALS, CONFIG].iter().find_map(|file| {
        let text = file.text();
        let found = settings(&text).find(|setting| setting[..2] == [profile, key]);
        found.map(|[.., value]| value.to_owned())
    })
}

/// The profiles that can log in.
pub(crate) fn profiles() -> Vec<String> {
    let mut profiles = Vec::new();
    for text in [CREDENTIALS.text(), CONFIG.text()] {
        let sources = settings(&text).filter(|[name, key, _]| {
            SOURCES.contains(key) && !name.is_empty() && !name.starts_with("sso-session ")
        });
        profiles.extend(sources.map(|[name, ..]| name.to_owned()));
    }
    profiles
}
