//! What `.env*` matches besides files of secrets. git sees a hidden file as emptied, so the agent's
//! `git commit -a` would commit a tracked template that way.

use std::fs;
use std::path::Path;

use super::secrets::{Secrets, Source};

const TEMPLATES: [&str; 5] = ["example", "sample", "template", "dist", "schema"];

/// The entries for `agent.reveal`: this folder's templates, and a virtual environment named `.env`.
/// A file that a server takes its secrets from is no template, whatever its name.
pub(crate) fn to_reveal(secrets: &Secrets, hide: &[String]) -> Vec<String> {
    let sources = secrets.0.iter().filter_map(|wanted| match &wanted.source {
        Source::File(path) | Source::Dotenv { path, .. } => Some(path),
        _ => None,
    });
    let in_use: Vec<&String> = sources.chain(hide).collect();
    let mut found = Vec::new();
    for entry in fs::read_dir(".").into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_template = name
            .split(['.', '-', '_'])
            .any(|word| TEMPLATES.contains(&word));
        if name.starts_with(".env")
            && !name.contains(['*', '?', '$'])
            && (is_template || entry.path().join("pyvenv.cfg").exists())
            && !in_use
                .iter()
                .any(|path| Path::new(path.as_str()).ends_with(&name))
        {
            found.push(format!("${{workspace}}/{name}"));
        }
    }
    found.sort();
    found
}
