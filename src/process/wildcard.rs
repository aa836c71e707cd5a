//! Paths in which `*` and `?` stand for characters of one name, a leading dot included.

use std::fs;
use std::path::{Path, PathBuf};

use crate::plan::Pattern;

/// The paths that match now. `listing` is told of each path whose names matter, before they are read.
pub(crate) fn matches(pattern: &Path, mut listing: impl FnMut(&Path)) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for name in pattern {
        let Some(wildcard) = name.to_str().and_then(wildcard) else {
            found.iter_mut().for_each(|path| path.push(name));
            continue;
        };
        for folder in std::mem::take(&mut found) {
            listing(&folder);
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let fitting = entries.filter(|it| wildcard.matches(&it.file_name().to_string_lossy()));
            found.extend(fitting.map(|entry| entry.path()));
        }
    }
    found.sort();
    found
}

fn wildcard(name: &str) -> Option<Pattern> {
    name.contains(['*', '?'])
        .then(|| Pattern::new(&name.replace('[', "[[]")))
}

#[cfg(test)]
mod tests {
    use super::wildcard;

    #[test]
    fn only_stars_and_question_marks_are_special() {
        let fits = |pattern, name| wildcard(pattern).unwrap().matches(name);
        assert!(fits("*.pem", ".pem") && fits("a**b?", "a-b-") && fits("[id]*", "[id].key"));
        assert!(!fits("[id]*", "i.key") && !fits(".env?", ".env"));
        assert!(wildcard("[plain]").is_none());
    }
}
