//! Launchers: programs such as `npx` that find, and perhaps fetch, the server that they run.

mod fetch;
mod package;
mod project;

pub(crate) use self::fetch::Fetch;
pub(crate) use self::package::{Invocation, Registry, name_of};
pub(crate) use self::project::{local_package, needs_project, refuse_namesake};

/// The programs that have a `.cmd` or `.exe` on Windows and the same name elsewhere.
pub(crate) const PORTABLE: [&str; 10] = [
    "npx", "npm", "node", "pnpm", "yarn", "bunx", "uv", "uvx", "pipx", "docker",
];

/// Whether it starts a container, whose network is not the one that mcp-valet gives it.
pub(crate) fn is_container(program: &str) -> bool {
    matches!(name_of(program), "docker" | "podman")
}
