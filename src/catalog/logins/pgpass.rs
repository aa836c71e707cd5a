//! `~/.pgpass`, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{ToolFile, variable};
use crate::secret::Secret;

pub(crate) const FILE: ToolFile = ToolFile {
    variable: "PGPASSFILE",
    in_home: ".pgpass",
};
/// Stands for any value in the first four fields.
pub(crate) const ANY: &str = "*";
/// libpq's variables about TLS, each with its parameter in a URL.
pub(crate) const SECURITY_VARIABLES: [(&str, &str); 3] = [
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGCHANNELBINDING", "channel_binding"),
];

pub(crate) struct Entry {
    pub host: String,
    pub port: String,
    pub database: String,
    pub user: String,
    pub password: Secret,
}

pub(crate) fn entries(text: &str) -> impl Iterator<Item = Entry> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| {
        let mut fields = fields(line).into_iter();
        Some(Entry {
            host: fields.next()?,
            port: fields.next()?,
            database: fields.next()?,
            user: fields.next().filter(|it| !it.is_empty())?,
            password: Secret::new(fields.next().filter(|it| !it.is_empty())?),
        })
    })
}

fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}

pub(crate) fn line(fields: [&str; 5]) -> String {
    let escaped = |field: &str| {
        let field = field.replace(['\n', '\r'], " ");
        field.replace('\\', r"\\").replace(':', r"\:")
    };
    fields.map(escaped).join(":") + "\n"
}

/// A login at `HOST:PORT`, with what the owner's variables ask of TLS.
pub(crate) fn url(user: &str, password: &str, place: &str) -> Secret {
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let mut url = format!(
        "postgres://{}:{}@{place}?",
        encoded(user),
        encoded(password)
    );
    for (name, parameter) in SECURITY_VARIABLES {
        let value = variable(name).map(|value| encoded(&value).replace("%2D", "-"));
        url.extend(value.map(|value| format!("{parameter}={value}&")));
    }
    Secret::new(url)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_line_reads_as_it_was_written(user in r"[a:\\ ]{1,6}", password in r"[b:\\ ]{1,6}") {
            let text = line(["db", "5432", ANY, &user, &password]);
            let entry = entries(&text).next().unwrap();
            prop_assert_eq!((&*entry.user, entry.password.expose()), (&*user, &*password));
        }
    }
}
