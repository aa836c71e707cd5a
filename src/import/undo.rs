//! `--undo`: puts today's values back into a client's config as it is today.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use zeroize::Zeroizing;

use super::find::{ClientFile, Entry};
use super::format::{Change, quoted};
use super::moved::{Moved, is_about_reach};
use super::reference::markers;
use crate::config::scalars::{scalars, splice};
use crate::vault::Store;

/// Returns the names of the secrets that it put back. After an error the file is as it was.
pub(crate) fn undo(file: &mut ClientFile, state_dir: &Path) -> Result<Vec<String>, String> {
    let moved = Moved::of(file, state_dir)?;
    if !moved.folder.exists() {
        return Ok(Vec::new());
    }
    let (format, entries) = (file.format, file.entries());
    let redirected = entries
        .iter()
        .filter_map(|entry| Some((entry, moved.original(entry)?)));
    let redirected = Vec::from_iter(redirected);
    let places = Vec::from_iter(redirected.iter().map(|(entry, _)| &entry.at[..]));
    let marked = format.replace_entries(&file.text, &places, |index, _| {
        let (entry, original) = redirected[index];
        let then = format.parse_entry(&original.text).unwrap_or_default();
        format.edit_entry(&original.text, &later_edits(&then, entry))
    })?;

    let store = Store::new(state_dir);
    let (mut names, mut edits) = (BTreeSet::new(), Vec::new());
    let servers = BTreeSet::from_iter(entries.iter().map(|entry| &entry.at[..]));
    for (at, place) in scalars(&marked) {
        // Elsewhere, as in Claude Code's history, a marker is only text that somebody quoted.
        if !(1..at.len()).any(|length| servers.contains(&at[..length])) {
            continue;
        }
        let mut values = Vec::new();
        for (range, name) in markers(&place.value) {
            let value = store.get(name).map_err(|error| error.to_string())?;
            let value = value.ok_or_else(|| {
                format!("the secret {name} is no longer stored; store it with `mcp-valet secret set {name}`")
            })?;
            values.push((range, value.expose().to_owned()));
            names.insert(name.to_owned());
        }
        if !values.is_empty() {
            edits.push((
                place.range,
                quoted(&Zeroizing::new(splice(&place.value, values))),
            ));
        }
    }
    if !edits.is_empty() {
        file.rewrite(splice(&marked, edits))
            .map_err(|error| error.to_string())?;
    }
    Ok(names.into_iter().collect())
}

pub(crate) fn is_redirected(file: &ClientFile) -> bool {
    file.entries().iter().any(Entry::starts_valet)
}

/// What the user or the client has changed in the entry since it was redirected.
fn later_edits(then: &Value, now: &Entry<'_>) -> Vec<Change> {
    let earlier = then.as_object().into_iter().flat_map(|keys| keys.keys());
    let keys = BTreeSet::from_iter(earlier.chain(now.keys.keys()));
    let edited = keys
        .into_iter()
        .filter(|key| !is_about_reach(key) && then.get(key) != now.keys.get(*key));
    let edited = edited.map(|key| (key.clone(), now.keys.get(key).cloned()));
    let with_added = |key: &str| {
        let mut added = now.keys.get(key)?.as_object()?.clone();
        // These only hand a variable on to `mcp-valet stdio`.
        added.retain(|name, value| *value != format!("${name}"));
        let mut all = then[key].as_object().cloned().unwrap_or_default();
        let is_edited = !added.is_empty();
        all.extend(added);
        is_edited.then(|| (key.to_owned(), Some(all.into())))
    };
    let variables = ["env", "environment"].into_iter().filter_map(with_added);
    edited.chain(variables).collect()
}
