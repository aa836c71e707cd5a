//! Where the CLIs and editors keep their MCP servers.

use std::env;
use std::path::PathBuf;

/// The clients' files for this folder, then for this user. Most will not exist.
pub(crate) fn usual_places() -> Vec<PathBuf> {
    let mut places: Vec<PathBuf> = [
        ".mcp.json",
        ".cursor/mcp.json",
        ".vscode/mcp.json",
        ".vscode/settings.json",
        ".codex/config.toml",
        ".gemini/settings.json",
        "opencode.json",
        "opencode.jsonc",
        ".opencode/opencode.json",
        ".opencode/opencode.jsonc",
    ]
    .map(PathBuf::from)
    .into();
    let Some(home) = env::home_dir() else {
        return places;
    };
    let folder = |variable: &str, usual: PathBuf| {
        env::var_os(variable)
            .filter(|value| !value.is_empty())
            .map_or(usual, PathBuf::from)
    };
    let xdg = folder("XDG_CONFIG_HOME", home.join(".config"));
    places.extend([
        folder("CLAUDE_CONFIG_DIR", home.clone()).join(".claude.json"),
        home.join(".cursor/mcp.json"),
        folder("CODEX_HOME", home.join(".codex")).join("config.toml"),
        home.join(".gemini/settings.json"),
        xdg.join("opencode/opencode.json"),
        xdg.join("opencode/opencode.jsonc"),
    ]);
    for apps in [xdg, home.join("Library/Application Support")] {
        let files = [
            "Claude/claude_desktop_config.json",
            "Code/User/mcp.json",
            "Code/User/settings.json",
        ];
        places.extend(files.map(|file| apps.join(file)));
    }
    places
}
