//! The places in a message that name a task.

use super::envelope::{Field, Invalid, Kind, Message};
use super::json::{Json, quote};
use super::method::Method;

const RELATED: &str = "io.modelcontextprotocol/related-task";

/// Gives each task that the message names the id that `new` returns for it, if any. A response
/// does not tell what it answers, so `holds_tasks` says whether its result is a task or a list of them.
pub(crate) fn rename(
    mut message: Message,
    holds_tasks: bool,
    new: impl Fn(&str) -> Option<String>,
) -> Result<Message, Invalid> {
    let side = match message.kind() {
        Kind::Response => "result",
        Kind::Request | Kind::Notification => "params",
    };
    let renamed = |id: Json<'_>| Some(quote(&new(&id.string()?)?).into_bytes());
    if let Some(id) = renamed(message.field(Field::Meta).get(RELATED).get("taskId")) {
        message = message.with(&[side, "_meta", RELATED, "taskId"], &id)?;
    }
    let method = message.known();
    let is_news = matches!(method, Method::TaskStatus | Method::TaskChanged);
    if holds_tasks || is_news || method.is_about_tasks() {
        for path in [&[side, "taskId"][..], &[side, "task", "taskId"]] {
            if let Some(id) = renamed(at(&message, path)) {
                message = message.with(path, &id)?;
            }
        }
        message = change_items(message, &["result", "tasks"], |task| {
            Some(task.with(&["taskId"], &renamed(task.get("taskId"))?))
        })?;
    }
    if matches!(method, Method::Listen | Method::Acknowledged) {
        message = change_items(message, &["params", "notifications", "taskIds"], renamed)?;
    }
    Ok(message)
}

fn at<'a>(message: &'a Message, path: &[&str]) -> Json<'a> {
    path.iter().copied().fold(message.json(), Json::get)
}

fn change_items(
    message: Message,
    path: &[&str],
    change: impl Fn(Json<'_>) -> Option<Vec<u8>>,
) -> Result<Message, Invalid> {
    let items = at(&message, path).items();
    let changed = Vec::from_iter(items.iter().map(|item| change(*item)));
    if changed.iter().all(Option::is_none) {
        return Ok(message);
    }
    let latest = items.iter().zip(&changed);
    let latest = latest.map(|(old, new)| new.as_deref().map_or(*old, Json::new));
    message.with(path, &Json::array(latest))
}
