//! Finds an argument in a call, where every server would find the same.

use crate::wire::{Json, folded};

/// Why servers could differ on what an argument is. It completes "The argument …".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unclear {
    #[error("must be given once, under exactly that name")]
    Respelt,
    #[error("must be inside a JSON object")]
    NoObject,
}

/// The values at a dotted name: one, or one for each item of the lists on the way to it. `None`
/// stands for one that is not given.
pub(crate) fn values_at<'a>(
    arguments: Json<'a>,
    name: &str,
) -> Result<Vec<Option<Json<'a>>>, Unclear> {
    let mut found = vec![Some(arguments).filter(|arguments| arguments.exists())];
    let mut rest = Some(name);
    while let Some(path) = rest {
        let mut next = Vec::new();
        for holder in found {
            match holder.map(|holder| (holder, holder.items())) {
                None => next.push(None),
                Some((_, items)) if !items.is_empty() && path != name => {
                    for item in items {
                        next.push(member(item, path)?);
                    }
                }
                Some((holder, _)) => next.push(member(holder, path)?),
            }
        }
        found = next;
        rest = path.split_once('.').map(|(_, rest)| rest);
    }
    Ok(found)
}

/// The member that the first step of `path` names.
fn member<'a>(object: Json<'a>, path: &str) -> Result<Option<Json<'a>>, Unclear> {
    if !object.is_object() {
        return Err(Unclear::NoObject);
    }
    let step = path.split('.').next().unwrap_or(path);
    // Some servers unfold `{"a.b": 1}` into `{"a": {"b": 1}}`.
    let ends = path.match_indices('.').map(|(end, _)| end);
    let rivals = Vec::from_iter(ends.chain([path.len()]).map(|end| loosely(&path[..end])));
    let mut found = None;
    for (key, value) in object.members() {
        // A key with half a surrogate pair keeps its escapes, and could be read as any other.
        let key = str::from_utf8(&key).ok().filter(|key| !key.contains("\\u"));
        match key {
            Some(key) if key == step && found.is_none() => found = Some(value),
            Some(key) if !rivals.contains(&loosely(key)) => {}
            _ => return Err(Unclear::Respelt),
        }
    }
    Ok(found)
}

/// The same for all keys that some server takes for one. Protobuf's JSON and many validators also
/// take `dryRun` for `dry_run`.
pub(crate) fn loosely(key: &str) -> String {
    folded(key).replace(['_', '-'], "")
}
