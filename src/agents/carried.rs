//! Keeps a CLI's login the same in the owner's home and in the agent's own.
//!
//! The CLIs renew a login by replacing its file, which a mount would forbid, and the same files hold
//! servers' tokens and commands. So the agent has a copy with some of the keys. A renewal spends the
//! refresh token, so each side's change must reach the other while the agent runs.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::Value;

use super::home::{Own, Start, codex_config, made};
use super::sessions::Sessions;
use super::settings::Object;
use super::setup::Client;
use crate::files;
use crate::process::own_folder;

const PAUSE: Duration = Duration::from_millis(100);
/// The name of the file, beside a copy, that holds the owner's keys as they were when last compared.
const BASE_SUFFIX: &str = ".mcp-valet";

/// A file that holds a JSON object.
struct Carried {
    outside: PathBuf,
    /// Leaves what the agent may see of the owner's file. It is given the projects' folders.
    shown: fn(&mut Object, &[PathBuf]),
    /// Whether a key is part of the login, and so is carried out as well as in.
    is_login: fn(&str, &Value) -> bool,
}

fn listed(names: &str, key: &str) -> bool {
    names.split_whitespace().any(|name| name == key)
}

fn files_of(client: Client, start: Start) -> Vec<Carried> {
    let folder = client.folder(start);
    let whole = |name: &str, is_login| Carried {
        outside: folder.join(name),
        shown: |_, _| (),
        is_login,
    };
    match client {
        Client::Claude => {
            const LOGIN: &str = "claudeAiOauth organizationUuid trustedDeviceToken";
            let state = start.variable("CLAUDE_CONFIG_DIR");
            let state = Carried {
                outside: state.unwrap_or_else(|| start.home()).join(".claude.json"),
                shown: claude_state,
                is_login: |key, _| listed("oauthAccount primaryApiKey hasCompletedOnboarding", key),
            };
            let login = Carried {
                shown: |all, _| all.retain(|key, _| listed(LOGIN, key)),
                ..whole(".credentials.json", |key, _| listed(LOGIN, key))
            };
            vec![login, state]
        }
        Client::Codex => vec![whole("auth.json", |_, _| true)],
        Client::Gemini => vec![
            // Other keys would make it another kind of credential, which can name a program to run.
            whole("oauth_creds.json", |key, _| {
                listed(
                    "access_token refresh_token id_token expiry_date scope token_type",
                    key,
                )
            }),
            whole("google_accounts.json", |_, _| true),
            // A folder that the owner's Gemini CLI trusts has its hooks run.
            whole("trustedFolders.json", |_, _| false),
        ],
        // An entry of the type `wellknown` makes opencode load a config from the entry's address.
        Client::Opencode => vec![whole("auth.json", |_, entry| {
            entry["type"] == "oauth" || entry["type"] == "api"
        })],
    }
}

/// `~/.claude.json` without its servers and without other projects.
fn claude_state(state: &mut Object, projects: &[PathBuf]) {
    state.retain(|key, _| !listed("mcpServers githubRepoPaths", key));
    if let Some(all) = state.get_mut("projects").and_then(Value::as_object_mut) {
        // Trust in a folder holds for those below it.
        all.retain(|folder, _| projects.iter().any(|project| project.starts_with(folder)));
        let entries = all.values_mut().filter_map(Value::as_object_mut);
        entries.for_each(|entry| drop(entry.shift_remove("mcpServers")));
    }
}

struct Copy {
    file: Carried,
    own: Own,
    /// A link to the copy in the CLI's temporary home. A renewal turns it into a file.
    link: Option<Own>,
    stamps: [Option<(u64, i64, i64)>; 3],
}

impl Copy {
    fn has_changed(&mut self) -> bool {
        let inside = |(folder, name): &Own| folder.join(name).symlink_metadata().ok();
        let outside = self.file.outside.metadata().ok();
        let found = [
            outside,
            inside(&self.own),
            self.link.as_ref().and_then(inside),
        ];
        let stamps = found.map(|it| it.map(|it| (it.ino(), it.ctime(), it.ctime_nsec())));
        std::mem::replace(&mut self.stamps, stamps) != stamps
    }

    /// Takes each key from the side on which it has changed, and from the owner's if it has on both.
    /// Keys that are no login are brought in only `at_start`, since the CLI is writing them too.
    fn merge(&self, projects: &[PathBuf], at_start: bool) -> io::Result<()> {
        let path = files::follow_links(&self.file.outside)?;
        // Two runs in one repository share the copy.
        let turn = path.parent().and_then(|folder| File::open(folder).ok());
        turn.iter()
            .try_for_each(|it| files::wait_for(|| it.try_lock()))?;
        let mut outside = match files::if_found(fs::read(&path))? {
            Some(bytes) => serde_json::from_slice(&bytes)?,
            None => Object::new(),
        };
        let mut shown = outside.clone();
        (self.file.shown)(&mut shown, projects);
        let replaced = self.link.as_ref().and_then(read);
        let own = read(&self.own);
        let Some(inside) = replaced
            .clone()
            .or(own.clone())
            .or(at_start.then(Object::new))
        else {
            return Ok(());
        };
        let (folder, name) = &self.own;
        let base_place = (folder.clone(), files::with_suffix(name, BASE_SUFFIX));
        let old_base = read(&base_place).unwrap_or_default();
        let mut base = old_base.clone();
        let mut merged = inside.clone();
        let mut is_renewed = false;
        for key in shown.keys().chain(inside.keys()) {
            let (theirs, ours) = (shown.get(key), inside.get(key));
            let is_login = |value: &Value| (self.file.is_login)(key, value);
            // The agent can end its own login, but not the owner's.
            let is_missing = at_start && ours.is_none();
            if theirs != old_base.get(key) || is_missing {
                if at_start || theirs.or(ours).is_some_and(is_login) {
                    set(&mut merged, key, theirs);
                    set(&mut base, key, theirs);
                }
            } else if ours != theirs && ours.is_some_and(is_login) {
                set(&mut outside, key, ours);
                set(&mut base, key, ours);
                is_renewed = true;
            }
        }
        if is_renewed {
            replace_outside(&path, &outside)?;
        }
        if merged != own.unwrap_or_default() {
            write(&self.own, &merged)?;
        }
        if let Some(link) = self
            .link
            .as_ref()
            .filter(|_| replaced.is_some_and(|it| it != merged))
        {
            write(link, &merged)?;
        }
        match base == old_base {
            true => Ok(()),
            false => write(&base_place, &base),
        }
    }
}

fn set(object: &mut Object, key: &str, value: Option<&Value>) {
    match value {
        Some(value) => object.insert(key.into(), value.clone()),
        None => object.shift_remove(key),
    };
}

fn read((folder, name): &Own) -> Option<Object> {
    serde_json::from_slice(&own_folder::read(folder, name).ok()?).ok()
}

fn write((folder, name): &Own, object: &Object) -> io::Result<()> {
    own_folder::write(folder, name, &serde_json::to_vec_pretty(object)?)
}

/// Codex does not start in a new folder unless it can note in this file that it was told to trust
/// it. So the agent has a copy, which each start renews but for such answers.
fn copy_codex_config(outside: &Path, (folder, name): &Own) -> io::Result<()> {
    let old = own_folder::read(folder, name).unwrap_or_default();
    let mut old: toml::Table = toml::from_slice(&old).unwrap_or_default();
    let mut config = codex_config(outside).unwrap_or_default();
    for key in ["projects", "notice"] {
        if let Some(toml::Value::Table(mut answers)) = old.remove(key) {
            let owners = config.get(key).and_then(toml::Value::as_table);
            answers.extend(owners.cloned().unwrap_or_default());
            config.insert(key.into(), answers.into());
        }
    }
    own_folder::write(folder, name, config.to_string().as_bytes())
}

/// The file stays its owner's, who under `agent.user` is not us.
fn replace_outside(path: &Path, object: &Object) -> io::Result<()> {
    let folder = path.parent().and_then(|folder| made(folder.into()));
    let owner = folder.ok_or(io::ErrorKind::NotFound)?.metadata()?;
    files::replace_durably(path, &serde_json::to_vec_pretty(object)?)?;
    match nix::unistd::geteuid().is_root() {
        true => chown(path, Some(owner.uid()), Some(owner.gid())),
        false => Ok(()),
    }
}

/// Carries a CLI's login and sessions until it is finished or dropped.
pub(crate) struct Carrier {
    running: Option<(Sender<()>, JoinHandle<Vec<String>>)>,
}

impl Carrier {
    /// `own` gives the agent's own copy of one of the owner's paths, if it has one. `scratch`
    /// is the CLI's temporary folder, which Gemini CLI takes for its home.
    pub(crate) fn start(
        client: Client,
        start: Start,
        own: impl Fn(&Path) -> Option<Own>,
        scratch: Option<&Path>,
    ) -> Self {
        let copy = |file: Carried| {
            let name = Path::new(".gemini").join(file.outside.file_name()?);
            Some(Copy {
                own: own(&file.outside)?,
                link: scratch
                    .filter(|_| client == Client::Gemini)
                    .map(|home| (home.to_owned(), name)),
                stamps: Default::default(),
                file,
            })
        };
        let mut copies: Vec<_> = files_of(client, start)
            .into_iter()
            .filter_map(copy)
            .collect();
        // Gemini CLI's temporary home has links to these folders, and it cannot make one through a link.
        for name in ["history/.keep", "tmp/.keep"] {
            let place = own(&client.folder(start).join(name));
            if let Some((folder, name)) = place.filter(|_| client == Client::Gemini) {
                let _ = own_folder::write(&folder, &name, b"");
            }
        }
        let config = client.folder(start).join("config.toml");
        if let Some(copy) = own(&config).filter(|_| client == Client::Codex) {
            let _ = copy_codex_config(&config, &copy);
        }
        let projects = start.projects().map(Path::to_owned);
        let sessions = Sessions::of(client, start, &own);
        // A failure shows again at the end, if it lasts.
        copies
            .iter()
            .for_each(|copy| drop(copy.merge(&projects, true)));
        sessions.iter().for_each(Sessions::exchange);
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                for copy in &mut copies {
                    if copy.has_changed() && copy.merge(&projects, false).is_err() {
                        copy.stamps = Default::default();
                    }
                }
            }
            sessions.iter().for_each(Sessions::exchange);
            let failure = |copy: &Copy| {
                let error = copy.merge(&projects, false).err()?;
                let path = copy.file.outside.display();
                Some(format!(
                    "cannot keep {path} and the agent's copy of it the same: {error}. A login that \
                     the agent has renewed is carried out at the next start"
                ))
            };
            copies.iter().filter_map(failure).collect()
        });
        Self {
            running: Some((stop, thread)),
        }
    }

    /// Call it once the agent has ended. Returns what the owner must be told.
    pub(crate) fn finish(&mut self) -> Vec<String> {
        let thread = self.running.take().map(|(_stop, thread)| thread);
        thread.and_then(|it| it.join().ok()).unwrap_or_default()
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        self.finish();
    }
}
