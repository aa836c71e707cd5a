//! Words for what a host's isolation lacks, and for the way out.

use std::path::{Path, PathBuf};

use crate::process::{IsolationLevel, Support};

/// The most files that the warning names one by one.
const NAMED: usize = 12;
const PROFILE: &str = include_str!("../../packaging/apparmor/mcp-valet");

/// What `auto` could not do on a host that hides no files, in one line.
pub(crate) fn warning(host: &Support, hidden: &[PathBuf]) -> String {
    let named = hidden.iter().take(NAMED);
    let mut files: Vec<_> = named.map(|path| path.display().to_string()).collect();
    if hidden.len() > NAMED {
        files.push(format!("and {} more", hidden.len() - NAMED));
    }
    let (processes, mounts) = match host.level {
        IsolationLevel::Nothing => ("other processes are not protected, and", ""),
        _ if host.scopes => ("other processes are protected, but", ""),
        _ => (
            "other processes are protected, but",
            ". Before Linux 6.12 that protection (Landlock) also forbids mounts, so Codex's \
             sandbox and bubblewrap cannot start inside it",
        ),
    };
    let (lack, files) = (&host.lack, files.join(", "));
    format!("{lack}: {processes} only their permissions guard these files: {files}{mounts}")
}

/// How to make AppArmor allow namespaces to this very binary.
pub(crate) fn apparmor_remedy(binary: &Path) -> String {
    let mut pattern = String::new();
    for c in binary.to_string_lossy().chars() {
        pattern.extend("\\\"*?[]{}^@,".contains(c).then_some('\\'));
        pattern.push(c);
    }
    format!(
        "to let mcp-valet hide files, save this AppArmor profile as /etc/apparmor.d/mcp-valet and \
         run `sudo apparmor_parser -r /etc/apparmor.d/mcp-valet`:\n{}",
        PROFILE.trim_end().replace("/usr/bin/mcp-valet", &pattern)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_older_landlock_is_said_to_stop_nested_sandboxes() {
        let mentions = |level, scopes| {
            let host = Support {
                level,
                scopes,
                ..Support::default()
            };
            warning(&host, &[]).contains("Codex's sandbox")
        };
        assert!(mentions(IsolationLevel::Landlock, false));
        assert!(!mentions(IsolationLevel::Landlock, true));
        assert!(!mentions(IsolationLevel::Nothing, false));
    }

    #[test]
    fn the_binarys_path_stays_text_in_the_profile() {
        let remedy = apparmor_remedy("/opt/a \"b\"/*".as_ref());
        assert!(remedy.contains(r#"mcp-valet "/opt/a \"b\"/\*" flags"#));
    }
}
