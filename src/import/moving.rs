//! `--move-secrets`: from a client's config into the store.
//!
//! The values and a copy of the file are on the disk before the file is replaced, in one step. The
//! marker that takes a value's place names it, so `init` can go on from wherever it was stopped.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::converter::Literal;
use super::draft::survey;
use super::find::{ClientFile, Entry};
use super::format::quoted;
use super::moved::Moved;
use super::redirect::alone;
use super::reference::{marker, names_workspace};
use super::secrets::stored_name;
use crate::config::scalars::{Scalars, scalars, splice};
use crate::secret::Secret;
use crate::text::sha256;
use crate::vault::{Store, StoreError};

/// One entry's secrets, each with its name in the store, and its values with markers in their place.
#[derive(Default)]
struct Marked {
    secrets: Vec<(String, Secret)>,
    values: BTreeMap<Vec<String>, String>,
}

/// Returns the names that the secrets are stored under. After an error the file is as it was, here
/// and on the disk.
pub(crate) fn move_secrets(file: &mut ClientFile, state_dir: &Path) -> Result<Vec<String>, String> {
    let mut edited = file.clone();
    edited.trusts_markers = true;
    let literals = survey(&edited).literals;
    if literals.iter().all(|literal| literal.value.is_none()) {
        return Ok(Vec::new());
    }
    let failed = |error: StoreError| error.to_string();
    let store = Store::new(state_dir);
    let writer = store.writer().map_err(failed)?;
    let mut names = Names::in_store(&store).map_err(failed)?;
    let places = scalars(&file.text);
    let entries = edited.entries();
    let marked = entries
        .iter()
        .filter_map(|entry| mark_entry(&edited, entry, &places, &mut names));
    let (mut stored, mut values) = (BTreeMap::new(), BTreeMap::new());
    for marked in marked {
        stored.extend(marked.secrets);
        values.extend(marked.values);
    }
    if stored.is_empty() {
        return Ok(Vec::new());
    }
    for (name, value) in &stored {
        writer.set(name, value).map_err(failed)?;
    }
    Moved::of(file, state_dir)?.keep_copy(file)?;
    let mut edits = Vec::new();
    for (at, text) in values {
        edits.push((places[&at].range.clone(), quoted(&text)));
        if let Some(value) = edited.value_at(&at) {
            *value = text.into();
        }
    }
    edited
        .rewrite(splice(&file.text, edits))
        .map_err(|error| error.to_string())?;
    let texts = literals.iter().map(|literal| literal.text.expose());
    let telling: HashSet<_> = texts.filter(|text| text.len() >= 12).collect();
    edited.has_remains = has_any(&edited.text, &telling);
    *file = edited;
    Ok(stored.into_keys().collect())
}

/// One pass over the text, however many there are to look for.
fn has_any(text: &str, wanted: &HashSet<&str>) -> bool {
    let mut by_start = HashMap::<_, Vec<_>>::new();
    for bytes in wanted.iter().map(|text| text.as_bytes()) {
        by_start.entry(&bytes[..12]).or_default().push(bytes);
    }
    let text = text.as_bytes();
    text.windows(12).enumerate().any(|(at, start)| {
        let mut candidates = by_start.get(start).into_iter().flatten();
        candidates.any(|bytes| text[at..].starts_with(bytes))
    })
}

/// `None` if the entry must stay as it is: its client would go on starting it, with a marker for a key.
fn mark_entry(
    file: &ClientFile,
    entry: &Entry<'_>,
    places: &Scalars,
    names: &mut Names,
) -> Option<Marked> {
    let mut only = file.with_only(entry);
    // An attempt file would have this project's path in place of the client's variable.
    if file.is_for_all_projects(entry) && names_workspace(&only.root.to_string()) {
        return None;
    }
    let literals = survey(&only).literals;
    let mut marked = Marked::default();
    for literal in &literals {
        let value = literal.value.as_ref()?;
        let name = names.for_value(literal, value);
        let within = places
            .range(entry.at.clone()..)
            .take_while(|(at, _)| at.starts_with(&entry.at));
        let mut candidates =
            within.filter(|(_, place)| place.value.contains(literal.text.expose()));
        let (at, text) = candidates.find_map(|(at, place)| {
            let now = marked.values.get(at).unwrap_or(&place.value);
            let inside = [&["mcpServers".into()], &at[entry.at.len() - 1..]].concat();
            Some((at, mark(&mut only, &inside, now, literal, &name)?))
        })?;
        marked.values.insert(at.clone(), text);
        marked.secrets.push((name, value.clone()));
    }
    let works = !literals.is_empty() && (entry.is_disabled() || alone(&only).is_some());
    works.then_some(marked)
}

/// Puts the marker into the value at `at`, if that is where the secret stands, and returns the
/// new value. The same text can also be a user's name or part of a command, so the test is that
/// the file then reads as having one more marker and one less secret.
fn mark(
    file: &mut ClientFile,
    at: &[String],
    now: &str,
    literal: &Literal,
    name: &str,
) -> Option<String> {
    let count = |file: &ClientFile| {
        let found = survey(file);
        let same = |other: &&Literal| {
            other.label == literal.label && other.text.expose() == literal.text.expose()
        };
        (found.markers, found.literals.iter().filter(same).count())
    };
    let (markers, secrets) = count(file);
    for (start, text) in now.match_indices(literal.text.expose()) {
        let new = format!(
            "{}{}{}",
            &now[..start],
            marker(name),
            &now[start + text.len()..]
        );
        let old = std::mem::replace(file.value_at(at)?, new.as_str().into());
        if matches!(count(file), (more, fewer) if more > markers && fewer < secrets) {
            return Some(new);
        }
        *file.value_at(at)? = old;
    }
    None
}

/// The store's names. One is shared by equal values, and never taken from another.
struct Names {
    taken: HashSet<String>,
    by_digest: HashMap<String, String>,
    /// The last number that was put after each name.
    numbers: HashMap<String, usize>,
}

impl Names {
    fn in_store(store: &Store) -> Result<Self, StoreError> {
        let taken = store.names()?;
        let digest = |name: &String| Some(sha256(store.get(name).ok()??.expose().as_bytes()));
        Ok(Self {
            by_digest: taken
                .iter()
                .rev()
                .filter_map(|name| Some((digest(name)?, name.clone())))
                .collect(),
            taken: taken.into_iter().collect(),
            numbers: HashMap::new(),
        })
    }

    fn for_value(&mut self, literal: &Literal, value: &Secret) -> String {
        let short = stored_name(&literal.variable);
        let long = stored_name(&format!("{}_{short}", literal.slug));
        let digest = sha256(value.expose().as_bytes());
        // An equal value under an unrelated name is another secret, which is rotated by itself.
        let is_related = |name: &&String| **name == short || name.starts_with(&long);
        if let Some(name) = self.by_digest.get(&digest).filter(is_related) {
            return name.clone();
        }
        let mut name = if self.taken.contains(&short) {
            long.clone()
        } else {
            short
        };
        while !self.taken.insert(name.clone()) {
            let number = self.numbers.entry(long.clone()).or_insert(1);
            *number += 1;
            name = format!("{long}_{number}");
        }
        self.by_digest.insert(digest, name.clone());
        name
    }
}
