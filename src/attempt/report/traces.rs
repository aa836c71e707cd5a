//! The attempt's exporter of spans, and the secrets in its headers.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::config::Otlp;
use crate::otlp::Exporter;
use crate::secret::Secret;
use crate::vault::Values;

pub(in crate::attempt) struct Traces {
    pub exporter: Exporter,
    pub otlp: Otlp,
    pub caller: BTreeMap<String, String>,
    /// Scrubbed only at the end, when every secret is known.
    pub labels: BTreeMap<String, String>,
    pub values: Mutex<Values>,
}

impl Traces {
    /// Takes the values of its own secrets from `changed`: all at the start, and one at a rotation.
    pub(in crate::attempt) fn set_secrets<'a>(
        &self,
        changed: impl IntoIterator<Item = (&'a String, &'a Secret)>,
    ) {
        let mut values = self.values.lock();
        let own = changed
            .into_iter()
            .filter(|(name, _)| self.otlp.secrets().any(|own| own == *name));
        values.extend(own.map(|(name, value)| (name.clone(), value.clone())));
        let headers = self.otlp.headers.iter();
        let headers = headers
            .filter_map(|(name, value)| Some((name.clone(), value.render(&values, &self.caller)?)));
        self.exporter.set_headers(headers.collect());
    }
}
