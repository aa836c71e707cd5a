//! In a user namespace root's files belong to nobody, and ssh refuses to `Include` such a file.
//! This finds those files, so that the program can be shown copies that it owns.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, glob_with};

const FOLDER: &str = "/etc/ssh";

/// Each file of root's that the system's config includes, at any depth, with its text.
pub(super) fn included() -> Vec<(PathBuf, Vec<u8>)> {
    let config = fs::read(Path::new(FOLDER).join("ssh_config")).unwrap_or_default();
    let mut pending = includes(&config);
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        // A file that ssh would refuse outside must not become acceptable inside.
        let trusted =
            |file: fs::Metadata| file.is_file() && file.uid() == 0 && file.mode() & 0o22 == 0;
        if let Ok(path) = fs::canonicalize(path)
            && seen.insert(path.clone())
            && fs::metadata(&path).is_ok_and(trusted)
            && let Ok(text) = fs::read(&path)
        {
            pending.extend(includes(&text));
            found.push((path, text));
        }
    }
    found
}

fn includes(config: &[u8]) -> Vec<PathBuf> {
    let config = String::from_utf8_lossy(config);
    // As in glob(3), which ssh uses.
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let glob = |pattern| glob_with(Path::new(FOLDER).join(pattern).to_str()?, options).ok();
    let found = config.lines().flat_map(patterns).filter_map(glob);
    found.flatten().flatten().collect()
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
