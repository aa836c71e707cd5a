//! Names git's requests over HTTP. A push starts with its refs, so its pack need not be read.

use serde_json::json;

use super::request::Unnamed::{self, NeedsBody, Uncertain};
use super::request::{Classed, Client, MOST_NAMES, Named, Push, Request};
use crate::wire::Json;

const MALFORMED: Unnamed = Uncertain("it is not a push as git sends one");

/// `None` if the request is not git's.
pub(super) fn classify(path: &str, request: Request) -> Result<Option<Classed>, Unnamed> {
    if path.starts_with("/api/") {
        return Ok(None);
    }
    let under = |suffix| repository(path.strip_suffix(suffix)?, request);
    let is_post_of = |media_type| {
        request.method() == "POST"
            && request.head.uri.query().is_none()
            && request.media_type() == media_type
    };
    if let Some(repository) = under("/info/refs")
        && request.is_get()
    {
        return Ok(Some(fetch(repository, Client::GitRefs)));
    }
    if let Some(repository) = under("/git-upload-pack")
        && is_post_of("application/x-git-upload-pack-request")
    {
        return Ok(Some(fetch(repository, Client::GitFetch)));
    }
    if let Some(repository) = under("/info/lfs/objects/batch")
        && is_post_of("application/vnd.git-lfs+json")
        && let Some(batch) = Json::strict(request.whole_body()?, 8)
        && batch.get("operation").is("download")
    {
        return Ok(Some(fetch(repository, Client::Api)));
    }
    match under("/git-receive-pack") {
        Some(repository) if is_post_of("application/x-git-receive-pack-request") => {
            push(repository, request).map(Some)
        }
        _ => Ok(None),
    }
}

/// For a request that `classify` has not named. Under its name as HTTP, no rule about a repository or
/// a ref would hold it back.
pub(super) fn may_be_its(path: &str, request: Request) -> bool {
    let names_a_service =
        |text: &str| text.contains("git-receive-pack") || text.contains("git-upload-pack");
    names_a_service(&request.content_type()) || request.method() == "POST" && names_a_service(path)
}

/// `OWNER/NAME`, or GitLab's deeper `GROUP/…/NAME.git`. Any other path is some page's.
fn repository<'a>(path: &'a str, request: Request) -> Option<&'a str> {
    let path = path.strip_prefix('/')?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.+".contains(&byte);
    let is_spelt_plainly = request.head.uri.path().bytes().all(is_plain) && !path.contains("/-/");
    let name = path.strip_suffix(".git");
    let name = name.or((path.split('/').count() == 2).then_some(path));
    // git's own server finds `NAME` under `NAME.git/.git` too.
    let is_only_name = |name: &&str| {
        let mut segments = name.split('/');
        segments.all(|it| !it.is_empty() && !it.ends_with(".git"))
    };
    name.filter(is_only_name).filter(|_| is_spelt_plainly)
}

fn fetch(repository: &str, client: Client) -> Classed {
    let names = vec![Named {
        name: format!("fetch {repository}"),
        is_read: true,
        arguments: json!({"repository": repository}).to_string(),
    }];
    Classed { names, client }
}

fn push(repository: &str, request: Request) -> Result<Classed, Unnamed> {
    let mut rest = request.plain_body()?;
    let more = || {
        if request.body_is_whole {
            MALFORMED
        } else {
            NeedsBody
        }
    };
    let mut lines = section(&mut rest)?.ok_or_else(more)?;
    lines.retain(|line| !line.starts_with("shallow "));
    // Before a large push git sends an empty one, to learn whether its login is accepted.
    let Some(first) = lines.first_mut() else {
        return match rest {
            [] if request.body_is_whole => Ok(fetch(repository, Client::GitRefs)),
            [] => Err(NeedsBody),
            _ => Err(MALFORMED),
        };
    };
    let line = *first;
    let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
    *first = command;
    if command == "push-cert" {
        return Err(Uncertain("it is a signed push, which is not supported"));
    }
    let options = match capabilities.contains("push-options") {
        true => section(&mut rest)?.ok_or_else(more)?,
        false => Vec::new(),
    };
    let mut names = Vec::new();
    let mut refs = Vec::new();
    for line in lines {
        let [old, new, name] = Vec::from_iter(line.split(' '))[..] else {
            return Err(MALFORMED);
        };
        if !is_object_id(old) || !is_object_id(new) || !is_ref(name) {
            return Err(MALFORMED);
        }
        let is_deletion = new.bytes().all(|digit| digit == b'0');
        let verb = if is_deletion { "delete" } else { "push" };
        let arguments = json!({"repository": repository, "ref": name, "from": old, "to": new});
        names.push(Named {
            name: format!("{verb} {repository} {name}"),
            is_read: false,
            arguments: arguments.to_string(),
        });
        refs.push(name.to_owned());
    }
    // On GitLab an option can merge the branch into another, or turn a check off.
    for option in &options {
        let key = option.split_once('=').map_or(*option, |(key, _)| key);
        if key.contains(|c: char| !c.is_ascii_graphic()) {
            return Err(MALFORMED);
        }
        names.push(Named {
            name: format!("push-option {repository} {key}"),
            is_read: false,
            arguments: json!({"repository": repository, "option": option}).to_string(),
        });
    }
    let has_side_band = capabilities.contains("side-band-64k");
    let client = Client::GitPush(Push {
        refs,
        has_side_band,
    });
    Ok(Classed { names, client })
}

/// The pkt-lines up to a flush, or `None` if that has not come yet.
fn section<'a>(rest: &mut &'a [u8]) -> Result<Option<Vec<&'a str>>, Unnamed> {
    let mut lines = Vec::new();
    while let Some(digits) = rest.first_chunk::<4>() {
        let digit = |length, &digit| Some(length * 16 + char::from(digit).to_digit(16)? as usize);
        let length = match digits.iter().try_fold(0, digit) {
            Some(0) => {
                *rest = &rest[4..];
                return Ok(Some(lines));
            }
            Some(length @ 5..) => length,
            _ => return Err(MALFORMED),
        };
        let Some((packet, after)) = rest.split_at_checked(length) else {
            break;
        };
        let line = str::from_utf8(&packet[4..]).or(Err(MALFORMED))?;
        lines.push(line.strip_suffix('\n').unwrap_or(line));
        if lines.len() > MOST_NAMES {
            return Err(Uncertain("it has over 1000 refs or options"));
        }
        *rest = after;
    }
    Ok(None)
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// As far as `git check-ref-format` keeps one ref from having two names.
fn is_ref(name: &str) -> bool {
    let is_component = |it: &str| !it.is_empty() && !it.starts_with('.');
    name.starts_with("refs/")
        && name.len() <= 1024
        && name.split('/').all(is_component)
        && !name.contains(|c: char| c.is_control() || "~^:?*[\\".contains(c))
}
