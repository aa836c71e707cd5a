//! The clients' ways of referring to a value: `${VAR}`, `${VAR:-default}`, `${env:VAR}`, `$VAR`,
//! `${input:ID}`, `{env:VAR}`, `{file:PATH}` and the editors' `${workspaceFolder}`.

use super::find::ClientFile;
use crate::catalog::sensitive::is_secret_name;
use crate::config::{is_slug, is_variable};

#[derive(Debug)]
pub(crate) enum Piece {
    Text(String),
    Variable {
        name: String,
        default: Option<String>,
    },
    /// What VS Code would prompt for.
    Input(String),
    File(String),
}

#[derive(Debug, thiserror::Error)]
#[error("it uses a ${{…}} that only its own client can fill in")]
pub(crate) struct ClientOnly;

/// What stands in a client's config where a secret was moved out.
pub(crate) fn marker(name: &str) -> String {
    format!("<mcp-valet:{name}>")
}

/// The stored secret that `text` is the marker of.
pub(crate) fn marked(text: &str) -> Option<&str> {
    let name = text.strip_prefix("<mcp-valet:")?.strip_suffix('>');
    name.filter(|name| is_slug(name))
}

/// Each marker in `text`, with the name in it.
pub(super) fn markers(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    text.match_indices("<mcp-valet:").filter_map(|(start, _)| {
        let range = start..start + text[start..].find('>')? + 1;
        Some((range.clone(), marked(&text[range])?))
    })
}

pub(crate) fn pieces(text: &str, file: &ClientFile) -> Result<Vec<Piece>, ClientOnly> {
    let mut pieces = Vec::new();
    let mut push = |piece| match (pieces.last_mut(), piece) {
        (Some(Piece::Text(last)), Piece::Text(more)) => last.push_str(&more),
        (_, piece) => pieces.push(piece),
    };
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        let (piece, after) = match reference(rest, file)? {
            Some(found) => found,
            None => (Piece::Text(c.into()), rest.split_at(c.len_utf8()).1),
        };
        push(piece);
        rest = after;
    }
    Ok(pieces)
}

/// `text` as the client would fill it in now, if that is known.
pub(crate) fn filled(text: &str, file: &ClientFile) -> Option<String> {
    let fill = |piece| match piece {
        Piece::Text(text) => Some(text),
        Piece::Variable { name, default } => std::env::var(name).ok().or(default),
        Piece::Input(_) | Piece::File(_) => None,
    };
    pieces(text, file).ok()?.into_iter().map(fill).collect()
}

/// The reference that `text` starts with, and the text after it.
fn reference<'a>(text: &'a str, file: &ClientFile) -> Result<Option<(Piece, &'a str)>, ClientOnly> {
    let braced = |start: &str| text.strip_prefix(start)?.split_once('}');
    if let Some((name, after)) = braced("${env:").or_else(|| braced("{env:")) {
        return variable(name, file).map(|piece| Some((piece, after)));
    }
    if let Some((id, after)) = braced("${input:") {
        return Ok(Some((Piece::Input(id.to_owned()), after)));
    }
    if let Some((path, after)) = braced("{file:") {
        return Ok(Some((Piece::File(path.to_owned()), after)));
    }
    if let Some((body, after)) = braced("${") {
        return variable(body, file).map(|piece| Some((piece, after)));
    }
    let Some(bare) = text.strip_prefix('$') else {
        return Ok(None);
    };
    let end = bare.find(|c: char| !c.is_ascii_uppercase() && !c.is_ascii_digit() && c != '_');
    let (name, after) = bare.split_at(end.unwrap_or(bare.len()));
    // A password can have a `$` in it, and what follows must not be copied as a variable's name.
    let is_meant = is_variable(name)
        && !after.starts_with(char::is_alphanumeric)
        && (file.expands_bare || name == "HOME" || name.contains('_') && is_secret_name(name));
    is_meant
        .then(|| variable(name, file).map(|piece| (piece, after)))
        .transpose()
}

/// The clients' names for the project's folder.
const WORKSPACE: [&str; 5] = [
    "workspaceFolder",
    "workspaceRoot",
    "cwd",
    "PWD",
    "CLAUDE_PROJECT_DIR",
];

pub(super) fn names_workspace(text: &str) -> bool {
    WORKSPACE
        .iter()
        .any(|name| text.contains(&format!("${{{name}")))
}

fn variable(body: &str, file: &ClientFile) -> Result<Piece, ClientOnly> {
    let (name, default) = body
        .split_once(":-")
        .map_or((body, None), |(name, default)| (name, Some(default)));
    let path = |path: &std::ffi::OsStr| Ok(Piece::Text(path.to_string_lossy().into_owned()));
    match name {
        name if WORKSPACE.contains(&name) => path(file.workspace.as_ref()),
        "workspaceFolderBasename" => path(file.workspace.file_name().unwrap_or_default()),
        "userHome" | "HOME" => path(std::env::home_dir().unwrap_or("~".into()).as_ref()),
        "/" | "pathSeparator" => Ok(Piece::Text("/".into())),
        name if is_variable(name) => Ok(Piece::Variable {
            name: name.to_owned(),
            default: default.map(str::to_owned),
        }),
        _ => Err(ClientOnly),
    }
}
