//! A `postgres://` URL, as libpq reads it.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::config::{Host, host_and_port};
use crate::secret::Secret;

pub(crate) const PORT: u16 = 5432;

/// Parameters about the way to the database, which is ours. The program's way ends at mcp-valet.
const OURS: [&str; 5] = [
    "password",
    "sslrootcert",
    "channel_binding",
    "sslnegotiation",
    "gssencmode",
];
/// Parameters that would lead elsewhere, or that ask for a protection which we do not give.
const UNSUPPORTED: [&str; 11] = [
    "host",
    "hostaddr",
    "port",
    "service",
    "sslcert",
    "sslkey",
    "sslpassword",
    "sslcrl",
    "sslcrldir",
    "require_auth",
    "ssl_min_protocol_version",
];

/// None quotes the URL. Each completes "its URL …".
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum UrlError {
    #[error("is not postgres://USER:PASSWORD@HOST[:PORT][/DATABASE], with one host")]
    Form,
    #[error("has the parameter `{0}`, which mcp-valet does not support")]
    Unsupported(&'static str),
    #[error("has a value for `{0}` that mcp-valet does not know")]
    Value(&'static str),
}

/// What the URL asks of the way to the database.
#[derive(Debug, Clone, Default)]
pub(super) struct Security {
    pub mode: SslMode,
    pub root_certificate: Option<PathBuf>,
    pub needs_channel_binding: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum SslMode {
    Disable,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug)]
pub(crate) struct DatabaseUrl {
    pub host: Host,
    pub port: u16,
    pub user: String,
    /// Empty if the URL names none.
    pub database: String,
    pub password: Secret,
    pub(super) security: Security,
    /// The program's URL, before and after its password.
    around_password: [String; 2],
}

impl DatabaseUrl {
    /// SQLAlchemy names its driver after a `+`.
    pub(crate) fn is_one(text: &str) -> bool {
        let scheme = text.split_once("://").map(|(scheme, _)| scheme);
        let kind = scheme.and_then(|scheme| scheme.split('+').next());
        matches!(kind, Some("postgres" | "postgresql"))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = text.split_once("://").ok_or(UrlError::Form)?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, place) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (mut user, mut password) = login.split_once(':').unwrap_or((login, ""));
        // An `@` further on means that a password has a `/` or a `?`, and part of it would be kept.
        if rest.contains('@') {
            return Err(UrlError::Form);
        }
        let (host, port) = host_and_port(place).or(Err(UrlError::Form))?;
        let mut ssl_mode = None;
        let mut root_certificate = None;
        let mut needs_channel_binding = false;
        let mut is_strict = false;
        let mut kept = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = decoded(name)?;
            if let Some(name) = UNSUPPORTED.into_iter().find(|it| *it == name) {
                return Err(UrlError::Unsupported(name));
            }
            match (&*name, value) {
                ("user", _) => user = value,
                ("password", _) => password = value,
                ("sslmode", _) => ssl_mode = Some(SslMode::named(value, "sslmode")?),
                ("ssl", _) => ssl_mode = Some(SslMode::named(value, "ssl")?),
                ("sslrootcert", _) => root_certificate = Some(decoded(value)?),
                // This is how Prisma asks for the certificate to be checked.
                ("sslaccept", "strict") => is_strict = true,
                ("channel_binding", "require") => needs_channel_binding = true,
                ("channel_binding", "prefer" | "disable") => {}
                ("channel_binding", _) => return Err(UrlError::Value("channel_binding")),
                ("gssencmode", "require") => return Err(UrlError::Unsupported("gssencmode")),
                _ => {}
            }
            match value {
                _ if OURS.contains(&&*name) => {}
                "verify-ca" | "verify-full" => kept.push(format!("{name}=require")),
                _ => kept.push(pair.to_owned()),
            }
        }
        let ssl_mode = match (ssl_mode, root_certificate.as_deref()) {
            (_, Some("system")) => SslMode::VerifyFull,
            (mode, _) if is_strict && mode != Some(SslMode::Disable) => SslMode::VerifyFull,
            (Some(SslMode::Require), Some(_)) => SslMode::VerifyCa,
            (mode, _) => mode.unwrap_or(SslMode::Prefer),
        };
        if user.is_empty() {
            return Err(UrlError::Form);
        }
        let mark = if kept.is_empty() { "" } else { "?" };
        Ok(Self {
            host,
            port: port.unwrap_or(PORT),
            user: decoded(user)?,
            database: decoded(path.trim_start_matches('/'))?,
            password: Secret::new(decoded(password)?),
            security: Security {
                mode: ssl_mode,
                root_certificate: root_certificate.filter(|it| it != "system").map(Into::into),
                needs_channel_binding,
            },
            around_password: [
                format!(
                    "{scheme}://{}:",
                    user.replace('/', "%2F").replace(':', "%3A")
                ),
                format!("@{place}{path}{mark}{}", kept.join("&")),
            ],
        })
    }

    /// What a program gets.
    pub(crate) fn with_password(&self, placeholder: &str) -> String {
        self.around_password.join(placeholder)
    }
}

impl SslMode {
    /// Also the values of node-postgres and of JDBC. `allow` is served as well by `prefer`.
    fn named(value: &str, parameter: &'static str) -> Result<Self, UrlError> {
        Ok(match value {
            "disable" | "false" | "0" => Self::Disable,
            "allow" | "prefer" => Self::Prefer,
            "require" | "no-verify" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" | "true" | "1" => Self::VerifyFull,
            _ => return Err(UrlError::Value(parameter)),
        })
    }
}

fn decoded(text: &str) -> Result<String, UrlError> {
    let text = percent_decode_str(text).decode_utf8().ok();
    let text = text.filter(|text| !text.contains('\0'));
    text.map(Into::into).ok_or(UrlError::Form)
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_program_gets_what_it_can_use_on_its_way_to_us() {
        let url = "postgresql://me:pw@db.test:6432/app?sslmode=verify-full&sslrootcert=/ca.pem\
                   &channel_binding=require&application_name=x";
        let url = DatabaseUrl::parse(url).unwrap();
        assert_eq!(
            url.with_password("P"),
            "postgresql://me:P@db.test:6432/app?sslmode=require&application_name=x"
        );
        assert!(url.security.mode == SslMode::VerifyFull && url.security.needs_channel_binding);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        for (rest, error) in [
            ("me:pw@a,b/app", UrlError::Form),
            ("me:12/34@db/app", UrlError::Form),
            ("db/app", UrlError::Form),
            ("me:pw@db?host=other", UrlError::Unsupported("host")),
            ("me:pw@db?sslcert=a", UrlError::Unsupported("sslcert")),
            ("me:pw@db?sslmode=verify", UrlError::Value("sslmode")),
        ] {
            let parsed = DatabaseUrl::parse(&format!("postgres://{rest}"));
            assert_eq!(parsed.err(), Some(error), "{rest}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(22), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn no_part_of_a_password_is_in_the_programs_url(password in "\\PC{1,20}", in_query: bool) {
            let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
            let url = match in_query {
                true => format!("postgres://me@db/app?password={encoded}"),
                false => format!("postgres://me:{encoded}@db/app"),
            };
            let url = DatabaseUrl::parse(&url).unwrap();
            prop_assert_eq!(url.password.expose(), &password);
            prop_assert_eq!(url.with_password("P"), "postgres://me:P@db/app");
        }

        #[test]
        fn nor_if_it_was_not_encoded(password in "[0-9/?@:#=&]{1,8}") {
            if let Ok(url) = DatabaseUrl::parse(&format!("postgres://me:{password}@db/app")) {
                prop_assert_eq!(url.with_password("P"), "postgres://me:P@db/app");
            }
        }
    }
}
