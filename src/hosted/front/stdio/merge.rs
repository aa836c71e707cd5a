//! Several servers as one of the legacy era. Tools, prompts and tasks are named `<slug>__<name>`.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::member::{Member, parsed};
use crate::hosted::reply::Reply;
use crate::scrub::Scrubbed;
use crate::wire::era::{LEGACY_VERSIONS, identity};
use crate::wire::rpc::{self, code};
use crate::wire::{Era, Field, Json, Message, quote};

const MOST_PAGES: usize = 1000;

/// Each list: its method, its capability, its key in a result, and what names an item.
#[rustfmt::skip]
const LISTS: [List; 5] = [
    ("tools/list", "tools", "tools", "name"),
    ("prompts/list", "prompts", "prompts", "name"),
    ("resources/list", "resources", "resources", "uri"),
    ("resources/templates/list", "resources", "resourceTemplates", "uriTemplate"),
    ("tasks/list", "tasks", "tasks", "taskId"),
];
type List = (&'static str, &'static str, &'static str, &'static str);

pub(super) struct Merged {
    members: Vec<Member>,
    /// The resources and templates of the latest listings: the list, the URI, and the member.
    uris: Mutex<Vec<(&'static str, String, usize)>>,
    /// One server's pages end here.
    list_bytes: usize,
}

impl Merged {
    pub(super) fn new(members: Vec<Member>, list_bytes: usize) -> Self {
        Self {
            members,
            uris: Mutex::default(),
            list_bytes,
        }
    }

    pub(super) async fn request(&self, initialize: &Message, request: Message) -> Reply {
        let (id, method, params) = (request.id(), request.method(), request.params());
        let target = params.get("ref");
        let routed = match &*method {
            // A client of both eras falls back on this.
            _ if Era::of(&request, None) == Era::Modern => return no_such_method(id),
            "initialize" => return self.initialize(&request).await,
            "ping" => return Reply::result(id, "{}"),
            "logging/setLevel" => {
                self.ask_all(initialize, &request, "logging").await;
                return Reply::result(id, "{}");
            }
            "tools/call" | "prompts/get" => {
                self.by_name(&request, &["params", "name"], request.field(Field::Name))
            }
            "completion/complete" if target.get("type").is("ref/prompt") => {
                self.by_name(&request, &["params", "ref", "name"], target.get("name"))
            }
            "completion/complete" => self.by_uri(initialize, &request, target.get("uri")).await,
            "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
                self.by_uri(initialize, &request, params.get("uri")).await
            }
            "tasks/get" | "tasks/result" | "tasks/cancel" => {
                let task = self.by_name(&request, &["params", "taskId"], params.get("taskId"));
                task.map(|(place, _)| (place, request.clone()))
            }
            method => match LISTS.into_iter().find(|list| list.0 == method) {
                Some(list) => return self.list(initialize, &request, list).await,
                None => return no_such_method(id),
            },
        };
        let Some((place, routed)) = routed else {
            let text = "Invalid params: no server here has that. Tools and prompts are named <server>__<name>.";
            return Reply::error(id, code::INVALID_PARAMS, text, Era::Legacy);
        };
        self.members[place].request(initialize, routed).await
    }

    /// The member, and the request with the name that its server knows.
    fn by_name(
        &self,
        request: &Message,
        path: &[&str],
        name: Json<'_>,
    ) -> Option<(usize, Message)> {
        let name = name.string()?;
        let own = |member: &Member| name.strip_prefix(member.proxy.slug())?.strip_prefix("__");
        let owners = self
            .members
            .iter()
            .enumerate()
            .filter_map(|(place, member)| Some((place, own(member)?)));
        let (place, own) = owners.min_by_key(|(_, own)| own.len())?;
        Some((place, request.with(path, quote(own).as_bytes()).ok()?))
    }

    /// The member that lists the URI, or else a template of it, or else others of its scheme.
    async fn by_uri(
        &self,
        initialize: &Message,
        request: &Message,
        uri: Json<'_>,
    ) -> Option<(usize, Message)> {
        let uri = uri.string()?;
        let nearness = |listed: &str| match listed.split_once('{') {
            _ if listed == uri => Some(usize::MAX),
            Some((start, _)) if uri.starts_with(start) => Some(1 + start.len()),
            _ => (listed.split(':').next() == uri.split(':').next()).then_some(0),
        };
        let nearest = || {
            let uris = self.uris.lock();
            let near = uris
                .iter()
                .rev()
                .filter_map(|(_, listed, place)| Some((nearness(listed)?, *place)));
            near.max_by_key(|(nearness, _)| *nearness)
        };
        if nearest().is_none_or(|(nearness, _)| nearness == 0) {
            for list in [LISTS[2], LISTS[3]] {
                let listing = rpc::request(list.0, &json!({})).ok()?;
                self.list(
                    initialize,
                    &listing.with(&["id"], request.id().raw()).ok()?,
                    list,
                )
                .await;
            }
        }
        Some((nearest()?.1, request.clone()))
    }

    async fn initialize(&self, request: &Message) -> Reply {
        let mut opening = JoinSet::new();
        for (place, member) in self.members.iter().cloned().enumerate() {
            let request = request.clone();
            opening.spawn(async move {
                Some(
                    member
                        .open_soon(&request)
                        .await?
                        .response
                        .clone()
                        .map(|it| (place, it)),
                )
            });
        }
        let opened: Scrubbed<Vec<_>> = opening.join_all().await.into_iter().flatten().collect();
        let [.., newest] = LEGACY_VERSIONS;
        let asked = request.params().get("protocolVersion").string();
        let version = asked
            .as_deref()
            .filter(|asked| LEGACY_VERSIONS.contains(asked))
            .unwrap_or(newest);
        respond(request, opened, |opened| {
            let (mut capabilities, mut instructions) =
                (json!({"tools": {"listChanged": true}}), Vec::new());
            for (place, response) in opened {
                let own = response.result();
                unite(
                    &mut capabilities,
                    serde_json::from_slice(own.get("capabilities").raw()).unwrap_or(json!({})),
                );
                let slug = self.members[place].proxy.slug();
                instructions.extend(
                    own.get("instructions")
                        .string()
                        .map(|text| format!("For {slug}__*: {text}")),
                );
            }
            let mut result = json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": identity()});
            if !instructions.is_empty() {
                result["instructions"] = instructions.join("\n\n").into();
            }
            result.to_string().into()
        })
    }

    /// All pages of all servers in one. A server that fails is left out.
    async fn list(
        &self,
        initialize: &Message,
        request: &Message,
        (_, capability, list, key): List,
    ) -> Reply {
        respond(
            request,
            self.ask_all(initialize, request, capability).await,
            |pages| {
                let (mut items, mut uris) = (Vec::new(), self.uris.lock());
                uris.retain(|(own, ..)| *own != list);
                for (place, page) in &pages {
                    for item in page.result().get(list).items() {
                        let name = item.get(key).string().unwrap_or_default();
                        let prefixed = format!("{}__{name}", self.members[*place].proxy.slug());
                        items.push(match key {
                            "name" | "taskId" => item.with(&[key], quote(&prefixed).as_bytes()),
                            _ => item.raw().to_vec(),
                        });
                        uris.extend(
                            (capability == "resources").then(|| (list, name.into(), *place)),
                        );
                    }
                }
                Json::default().with(
                    &[list],
                    &Json::array(items.iter().map(|item| Json::new(item))),
                )
            },
        )
    }

    /// Every page that the members with this capability give, each with its member.
    async fn ask_all(
        &self,
        initialize: &Message,
        request: &Message,
        capability: &'static str,
    ) -> Scrubbed<Vec<(usize, Message)>> {
        let mut asking = JoinSet::new();
        for (place, member) in self.members.iter().cloned().enumerate() {
            let (initialize, request) = (initialize.clone(), request.clone());
            let mut room = self.list_bytes;
            asking.spawn(async move {
                let offered = member
                    .open_soon(&initialize)
                    .await
                    .is_some_and(|it| it.capabilities().get(capability).exists());
                let (mut next, mut pages, mut cursors) =
                    (offered.then(|| request.clone()), Vec::new(), HashSet::new());
                while let Some(asked) = next.take()
                    && let Some(page) = parsed(member.request(&initialize, asked).await)
                {
                    let cursor = page.result().get("nextCursor");
                    room = room.saturating_sub(page.bytes().len());
                    if cursor.exists()
                        && room > 0
                        && !cursor.is("")
                        && cursors.len() < MOST_PAGES
                        && cursors.insert(cursor.raw().to_vec())
                    {
                        next = request.with(&["params", "cursor"], cursor.raw()).ok();
                    }
                    pages.push(page.map(|page| (place, page)));
                }
                pages
            });
        }
        asking.join_all().await.into_iter().flatten().collect()
    }
}

fn no_such_method(id: Json<'_>) -> Reply {
    Reply::error(id, code::NO_SUCH_METHOD, "Method not found", Era::Legacy)
}

/// `result` gets the servers' responses in the members' order.
fn respond(
    request: &Message,
    responses: Scrubbed<Vec<(usize, Message)>>,
    result: impl FnOnce(Vec<(usize, Message)>) -> Vec<u8>,
) -> Reply {
    let response = responses.try_map(|mut responses| {
        responses.sort_by_key(|(place, _)| *place);
        rpc::parse(rpc::result(request.id(), &result(responses)))
    });
    match response {
        Ok(response) => Reply::relay(response, request.id(), Era::Legacy),
        Err(_) => Reply::error(
            request.id(),
            code::INTERNAL,
            "The servers' answers cannot be merged.",
            Era::Legacy,
        ),
    }
}

/// What any of the servers can do.
fn unite(all: &mut Value, one: Value) {
    match (all, one) {
        (Value::Object(all), Value::Object(one)) => {
            for (key, value) in one {
                unite(all.entry(key).or_insert(Value::Null), value);
            }
        }
        (all @ (Value::Null | Value::Bool(false)), one) => *all = one,
        _ => {}
    }
}
