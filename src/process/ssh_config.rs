//! The files that an ssh config includes.

use std::fs;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, glob_with};

/// Those that `config` includes at any depth. Only the files that `is_trusted` picks are read.
pub(crate) fn included(
    config: &Path,
    home: &Path,
    is_trusted: impl Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    // As in glob(3), which ssh uses.
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let glob = |pattern: &str| {
        let pattern = match pattern.strip_prefix("~/") {
            Some(rest) => home.join(rest),
            None => config.with_file_name(pattern),
        };
        glob_with(pattern.to_str()?, options).ok()
    };
    let mut pending = vec![config.to_owned()];
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_file() && is_trusted(&path) && !found.contains(&path) {
            let bytes = fs::read(&path).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let matches = text.lines().flat_map(patterns).filter_map(glob);
            pending.extend(matches.flatten().flatten());
            found.push(path);
        }
    }
    found.retain(|path| path != config);
    found
}

/// The arguments of a line, if it is an `Include`.
fn patterns(line: &str) -> Vec<&str> {
    let separator = |c: char| c.is_whitespace() || c == '=';
    match line.trim_start().split_once(separator) {
        Some((keyword, rest)) if keyword.eq_ignore_ascii_case("include") => {
            let parts = rest.trim_start_matches(separator).split('"').enumerate();
            let words = parts.flat_map(|(index, part)| match index % 2 {
                0 => part.split_whitespace().collect(),
                _ => vec![part],
            });
            words.take_while(|word| !word.starts_with('#')).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::patterns;

    #[test]
    fn include_lines_are_read_as_ssh_reads_them() {
        assert_eq!(patterns("Include /a/*.conf b"), ["/a/*.conf", "b"]);
        assert_eq!(
            patterns("\tinclude = \"with space\" c # d"),
            ["with space", "c"]
        );
        assert!(patterns("# Include a").is_empty());
        assert!(patterns("IncludeMore a").is_empty());
    }
}
