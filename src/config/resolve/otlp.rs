//! Where spans are sent.

use super::scope::Scope;
use super::values;
use crate::config::Otlp;
use crate::config::file::OtlpKeys;
use crate::config::syntax::{Key, Problem};

impl Scope {
    pub(super) fn otlp(&mut self, keys: OtlpKeys) -> Result<Otlp, Problem> {
        let key = Key::top("otlp");
        Ok(Otlp {
            url: values::url(&keys.url, keys.allow_http, &key.child("url"))?,
            headers: self.headers(&keys.headers, &key.child("headers"))?,
        })
    }
}
