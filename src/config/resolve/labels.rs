//! The labels that go into each file of the audit log.

use std::collections::BTreeMap;

use crate::config::syntax::{Key, Problem, Table, Text};

const MOST_LABELS: usize = 64;
const NAME_BYTES: usize = 128;
const VALUE_BYTES: usize = 1024;

pub(super) fn resolve(labels: Table<Text>) -> Result<BTreeMap<String, String>, Problem> {
    let key = Key::top("labels");
    if labels.0.len() > MOST_LABELS {
        return key.refuse(format!("an attempt has at most {MOST_LABELS} labels"));
    }
    let check = |(name, Text(value)): (String, Text)| {
        if !(1..=NAME_BYTES).contains(&name.len()) || name.contains('=') {
            return key.child(&name).refuse(format!(
                "a label's name has 1 to {NAME_BYTES} bytes and no `=`, so that `audit --label` can give it"
            ));
        }
        if value.len() > VALUE_BYTES {
            let why = format!("a label has at most {VALUE_BYTES} bytes; shorten it");
            return key.child(&name).refuse(why);
        }
        Ok((name, value))
    };
    labels.0.into_iter().map(check).collect()
}
