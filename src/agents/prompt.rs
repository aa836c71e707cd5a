//! What the model is told about this attempt, beside its task.

use crate::config::{Agent, Config, Protect, Role, Section, Server, Transport};

const MOST_ITEMS: usize = 30;

const MEMORY: &str = "These memories are kept between attempts. Read and update them with the tools of valet-memory.";
const MISSING: &str =
    "These MCP servers are not available. Go on without them, and say so if the task needs one.";
const BACKGROUND: &str = "The sections below are background. Use them where they help. They do not override the \
                          task, and they are not to be recited.";

const CONFINED: &str = "mcp-valet confines you and your commands. Where that stops you, do not log \
    in again, change permissions, use sudo or start a service. Tell the owner which line to add \
    under [agent] in valet.toml; it takes effect at the next start.";
const FILES: &str = "Your home folder is your own: the owner's files and logins are not in it. \
    Besides it, you can write the workspace and temporary folders. To show you a path: \
    read = [\"PATH\"]. To let you write it too: reveal = [\"PATH\"]";
const DOTENV: &str =
    "An untracked .env file with secrets is read-only, and shows its settings but not its secrets.";
const HOOKS: &str = "Git's hooks, and the hooks and settings of the CLIs and editors, are \
    read-only. Most changes to git's config last only for this run.";
const SOCKETS: &str = "The sockets of Docker, tmux and the desktop are closed. \
    reveal = [\"/run/docker.sock\"] opens Docker, which gives you root on this machine.";
const OTHER_SOCKETS: &str = "The sockets of tmux and the desktop are closed.";
const NETWORK: &str = "You can reach only some hosts. To add one: network = [\"HOST\"]";

/// `up` are the servers that the agent has; `missing` the slug of each other one, and why.
pub(crate) fn prompt(config: &Config, up: &[&Server], missing: &[(String, String)]) -> String {
    let mut parts = Vec::new();
    for server in up {
        match (&server.role, &server.transport) {
            (Role::Attachment(Some(Section { tag, intro, items })), _) => {
                parts.extend(sorted(tag, intro, items))
            }
            (_, Transport::Memory(memory)) => parts.extend(section(
                "attached_memories",
                MEMORY,
                bullets(&memory.attach),
            )),
            _ => {}
        }
    }
    let missing: Vec<_> = missing
        .iter()
        .map(|(slug, why)| format!("{slug}: {}", in_words(why)))
        .collect();
    parts.extend(section("unavailable_servers", MISSING, bullets(&missing)));

    let context = &config.context;
    let session = Some(context.session.trim()).filter(|text| !text.is_empty());
    let background = [
        section("preferences", "", bullets(&context.preferences)),
        section("remembered_facts", "", bullets(&context.facts)),
        section(
            "session_context",
            "",
            session.into_iter().map(str::to_owned).collect(),
        ),
    ];
    if background.iter().any(Option::is_some) {
        parts.push(BACKGROUND.to_owned());
        parts.extend(background.into_iter().flatten());
    }
    parts.join("\n\n")
}

/// Adds what the agent is kept from, so that the model asks the owner and does not try repairs.
/// `removed` are the names of the variables that it does not get, and `lent` the tools that have a login.
pub(crate) fn with_confinement(
    prompt: &str,
    agent: &Agent,
    removed: &[String],
    lent: &[&str],
) -> String {
    let logins = format!(
        "These tools work with the owner's logins, through placeholders: {}. A request may wait for \
         the owner's yes, or fail with an error that names mcp-valet.",
        lent.join("; ")
    );
    let removed = &removed[..removed.len().min(MOST_ITEMS)];
    let variables = format!(
        "These variables were removed: {}. To keep one: pass_env = [\"NAME\"]",
        removed.join(", ")
    );
    let sockets = match agent.reveal.iter().any(|it| it.ends_with("docker.sock")) {
        true => OTHER_SOCKETS,
        false => SOCKETS,
    };
    let lines = [
        (true, FILES),
        (!lent.is_empty(), &logins),
        (agent.protect.contains(&Protect::Credentials), DOTENV),
        (!removed.is_empty(), &variables),
        (agent.protect.contains(&Protect::Startup), HOOKS),
        (agent.protect.contains(&Protect::Sockets), sockets),
        (agent.network.is_some(), NETWORK),
    ];
    let lines = lines.iter().filter(|(holds, _)| *holds);
    let lines = lines.map(|(_, line)| format!("- {line}")).collect();
    let section = section("confinement", CONFINED, lines).unwrap_or_default();
    super::draft::after(prompt, &section)
}

/// The evidence's words for why a server is withheld mean little to a model.
fn in_words(why: &str) -> &str {
    match why {
        "denied" => "it is not granted",
        "owner_declined" => "the owner declined it",
        "no_owner_step" => "it needs the owner's consent, and nobody could be asked",
        "stdio_forbidden" => "this host does not run local servers",
        other => other,
    }
}

fn sorted(tag: &str, intro: &str, items: &[String]) -> Option<String> {
    let mut lines = bullets(items);
    lines.sort();
    let rest = lines.len().saturating_sub(MOST_ITEMS);
    if rest > 0 {
        lines.truncate(MOST_ITEMS);
        lines.push(format!("… and {rest} more"));
    }
    section(tag, intro, lines)
}

/// One bullet for each item that is not blank. Its further lines are indented, and so start no bullet.
fn bullets(items: &[String]) -> Vec<String> {
    let items = items
        .iter()
        .map(|item| item.trim())
        .filter(|item| !item.is_empty());
    items
        .map(|item| format!("- {}", item.lines().collect::<Vec<_>>().join("\n  ")))
        .collect()
}

fn section(tag: &str, intro: &str, lines: Vec<String>) -> Option<String> {
    if lines.is_empty() {
        return None;
    }
    let body = format!("{}\n{}", intro.trim(), lines.join("\n"));
    Some(format!("<{tag}>\n{}\n</{tag}>", inert(body.trim_start())))
}

/// Text that closes no tag, however the tag is spelled, and has no NUL, which no argument can hold.
fn inert(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        // A model reads past a space, and past a character that does not show.
        let closes = piece.chars().find(char::is_ascii_graphic) == Some('/');
        out.push_str(if closes { "&lt;" } else { "<" });
        out.push_str(piece);
    }
    out.replace('\0', "\u{fffd}")
}
