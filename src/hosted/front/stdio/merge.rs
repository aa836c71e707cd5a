//! Several servers as one of the legacy era. Tools and prompts are named `<slug>__<name>`.

use std::cmp::Reverse;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::member::{Line, Member, parsed};
use super::routes::{PAGES, Route, Routes};
use crate::wire::apps;
use crate::wire::era::{LEGACY_VERSIONS, identity};
use crate::wire::rpc::{self, code};
use crate::wire::{Cursors, Era, Field, Json, Message, Method, quote};

#[derive(Clone, Copy)]
struct List {
    method: Method,
    capability: &'static str,
    /// Its key in a result.
    items: &'static str,
    /// The key that names an item.
    name: &'static str,
}

#[rustfmt::skip]
const LISTS: [List; 5] = [
    List { method: Method::ListTools, capability: "tools", items: "tools", name: "name" },
    List { method: Method::ListPrompts, capability: "prompts", items: "prompts", name: "name" },
    List { method: Method::ListResources, capability: "resources", items: "resources", name: "uri" },
    List { method: Method::ListTemplates, capability: "resources", items: "resourceTemplates", name: "uriTemplate" },
    List { method: Method::ListTasks, capability: "tasks", items: "tasks", name: "taskId" },
];
const TOOLS: List = LISTS[0];
const PROMPTS: List = LISTS[1];
const RESOURCES: List = LISTS[2];
const TEMPLATES: List = LISTS[3];

pub(super) struct Merged {
    members: Vec<Member>,
    routes: Mutex<Routes>,
    /// One server's pages end here.
    list_bytes: usize,
}

impl Merged {
    pub(super) fn new(members: Vec<Member>, list_bytes: usize) -> Self {
        Self {
            members,
            routes: Mutex::default(),
            list_bytes,
        }
    }

    pub(super) async fn request(&self, initialize: &Message, request: Message) -> Option<Line> {
        let id = request.id();
        let method = request.known();
        let params = request.params();
        let target = params.get("ref");
        let named = |list, name: Json<'_>| {
            let name = name.string().map(String::from);
            async move { self.by_name(initialize, list, &name?).await }
        };
        let (route, path) = match method {
            // A client of both eras falls back on this.
            _ if Era::of(&request, None) == Era::Modern => return Some(no_such_method(id)),
            Method::Initialize => return Some(self.initialize(&request).await),
            Method::Ping => return Some(vec![rpc::result(id, b"{}")]),
            Method::SetLevel => {
                self.ask_all(initialize, &request, "logging").await;
                return Some(vec![rpc::result(id, b"{}")]);
            }
            Method::CallTool => (
                named(TOOLS, request.field(Field::Name)).await,
                &["params", "name"][..],
            ),
            Method::GetPrompt => (
                named(PROMPTS, request.field(Field::Name)).await,
                &["params", "name"][..],
            ),
            Method::Complete if target.get("type").is("ref/prompt") => (
                named(PROMPTS, target.get("name")).await,
                &["params", "ref", "name"][..],
            ),
            Method::Complete => (
                self.by_uri(initialize, target.get("uri")).await,
                &["params", "ref", "uri"][..],
            ),
            Method::ReadResource | Method::Subscribe | Method::Unsubscribe => (
                self.by_uri(initialize, params.get("uri")).await,
                &["params", "uri"][..],
            ),
            Method::GetTask | Method::TaskResult | Method::CancelTask => {
                // The member takes the prefix off, here and wherever else a message names a task.
                let task = params.get("taskId").string().unwrap_or_default();
                let slug = task.split(':').next();
                let owner = self
                    .members
                    .iter()
                    .position(|member| Some(member.proxy.slug()) == slug);
                (
                    owner.map(|place| (place, task.into())),
                    &["params", "taskId"][..],
                )
            }
            method => match LISTS.into_iter().find(|list| list.method == method) {
                Some(list) => return Some(self.list(initialize, &request, list).await),
                None => return Some(no_such_method(id)),
            },
        };
        let routed = route.and_then(|(place, own)| {
            Some((place, request.with(path, quote(&own).as_bytes()).ok()?))
        });
        let Some((place, routed)) = routed else {
            let text = "Invalid params: no server here has that, or several have. Tools and prompts are named <server>__<name>.";
            return Some(vec![rpc::error(id, code::INVALID_PARAMS, text)]);
        };
        let own_uri = routed.params().get("uri").string().map(String::from);
        let line = self.members[place].request(initialize, routed).await?;
        let asked = params.get("uri");
        Some(
            match own_uri.filter(|own| method == Method::ReadResource && !asked.is(own)) {
                Some(own) => vec![with_uri(line.concat(), &own, asked).into()],
                None => line,
            },
        )
    }

    /// The members whose prefix the name has.
    fn by_prefix(&self, name: &str) -> Vec<Route> {
        let own = |member: &Member| name.strip_prefix(member.proxy.slug())?.strip_prefix("__");
        let members = self.members.iter().enumerate();
        members
            .filter_map(|(place, member)| Some((place, own(member)?.to_owned())))
            .collect()
    }

    /// Unless exactly one server's prefix fits, only a listing can say whose name it is.
    async fn by_name(&self, initialize: &Message, list: List, name: &str) -> Option<Route> {
        let mut candidates = self.by_prefix(name);
        if candidates.len() == 1 {
            return candidates.pop();
        }
        let is_bare_tool = candidates.is_empty() && list.method == TOOLS.method;
        let find = |routes: &Routes| match is_bare_tool {
            true => routes.app_tool(name),
            false => routes.claimant(list.items, name),
        };
        self.look_up(initialize, &[list], find).await
    }

    async fn by_uri(&self, initialize: &Message, uri: Json<'_>) -> Option<Route> {
        let uri = uri.string()?;
        let lists = if apps::is_page(&uri) {
            &[TOOLS, RESOURCES, TEMPLATES][..]
        } else {
            &[RESOURCES, TEMPLATES]
        };
        let find = |routes: &Routes| {
            routes
                .claimant(PAGES, &uri)
                .or_else(|| routes.nearest(&uri, false))
        };
        let found = self.look_up(initialize, lists, find).await;
        found.or_else(|| self.routes.lock().nearest(&uri, true))
    }

    /// What `find` makes of the latest listings, or else of new ones of `lists`.
    async fn look_up(
        &self,
        initialize: &Message,
        lists: &[List],
        find: impl Fn(&Routes) -> Option<Route>,
    ) -> Option<Route> {
        if let Some(route) = find(&self.routes.lock()) {
            return Some(route);
        }
        for list in lists {
            // An id that no client has, so that a cancellation cannot reach this request.
            let id = quote(&uuid::Uuid::new_v4().to_string());
            let listing = rpc::request(list.method.name(), &json!({})).ok()?;
            self.list(
                initialize,
                &listing.with(&["id"], id.as_bytes()).ok()?,
                *list,
            )
            .await;
        }
        find(&self.routes.lock())
    }

    async fn initialize(&self, request: &Message) -> Line {
        let mut opening = JoinSet::new();
        for (place, member) in self.members.iter().cloned().enumerate() {
            let request = request.clone();
            opening.spawn(async move {
                let opened = member.open_soon(&request).await?;
                Some((place, opened.response.clone()))
            });
        }
        let mut opened = Vec::from_iter(opening.join_all().await.into_iter().flatten());
        opened.sort_by_key(|(place, _)| *place);
        let [.., newest] = LEGACY_VERSIONS;
        let asked = request.params().get("protocolVersion").string();
        let version = asked
            .as_deref()
            .filter(|asked| LEGACY_VERSIONS.contains(asked))
            .unwrap_or(newest);
        // A client asks only for what the handshake declares, and a late server may have anything.
        let mut capabilities = match opened.len() == self.members.len() {
            true => json!({"tools": {"listChanged": true}}),
            false => json!({
                "tools": {"listChanged": true},
                "prompts": {"listChanged": true},
                "resources": {"listChanged": true, "subscribe": true},
                "completions": {},
                "logging": {},
            }),
        };
        let mut instructions = Vec::new();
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
        vec![rpc::result(request.id(), result.to_string().as_bytes())]
    }

    /// All pages of all servers in one. A server that fails is left out.
    async fn list(&self, initialize: &Message, request: &Message, list: List) -> Line {
        let pages = self.ask_all(initialize, request, list.capability).await;
        let of_page = |(place, page): &(usize, Message)| {
            Vec::from_iter(
                page.result()
                    .get(list.items)
                    .items()
                    .into_iter()
                    .map(|item| (*place, item.raw().to_vec())),
            )
        };
        let mut items = Vec::from_iter(pages.iter().flat_map(of_page));
        let routes = &mut *self.routes.lock();
        routes.uris.retain(|(own, ..)| *own != list.items);
        if list.method == TOOLS.method {
            routes.set_app_tools(&items);
        }
        // Of two servers that want one name, the one with the longer prefix gets it.
        let mut by_prefix = Vec::from_iter(&mut items);
        by_prefix.sort_by_key(|(place, _)| Reverse(self.members[*place].proxy.slug().len()));
        for (place, item) in by_prefix {
            *item = self.for_client(routes, list, *place, Json::new(item));
        }
        let items = Json::array(items.iter().map(|(_, item)| Json::new(item)));
        let result = Json::default().with(&[list.items], &items);
        vec![rpc::result(request.id(), &result)]
    }

    /// A member's item, under a name that leads back to that member.
    fn for_client(&self, routes: &mut Routes, list: List, place: usize, item: Json<'_>) -> Vec<u8> {
        let route: Route = (
            place,
            item.get(list.name).string().unwrap_or_default().into(),
        );
        let own = &route.1;
        let slug = self.members[place].proxy.slug();
        let prefixed = format!("{slug}__{own}");
        let shown = match list.name {
            "name" if self.by_prefix(&prefixed).len() > 1 => {
                routes.claim(list.items, &prefixed, &route)
            }
            "name" => prefixed,
            "taskId" => format!("{slug}:{own}"),
            "uri" if apps::is_page(own) => routes.claim(PAGES, own, &route),
            _ => {
                routes.uris.push((list.items, own.clone(), place));
                return item.raw().to_vec();
            }
        };
        routes.claim_page(place, item.with(&[list.name], quote(&shown).as_bytes()))
    }

    /// Every page that the members with this capability give, each with its member, in their order.
    async fn ask_all(
        &self,
        initialize: &Message,
        request: &Message,
        capability: &'static str,
    ) -> Vec<(usize, Message)> {
        let mut asking = JoinSet::new();
        for (place, member) in self.members.iter().cloned().enumerate() {
            let (initialize, request) = (initialize.clone(), request.clone());
            let mut room = self.list_bytes;
            asking.spawn(async move {
                let offered = member
                    .open_soon(&initialize)
                    .await
                    .is_some_and(|it| it.capabilities().get(capability).exists());
                let (mut next, mut pages, mut cursors) = (
                    offered.then(|| request.clone()),
                    Vec::new(),
                    Cursors::default(),
                );
                while let Some(asked) = next.take()
                    && let Some(page) = member.request(&initialize, asked).await.and_then(parsed)
                {
                    room = room.saturating_sub(page.bytes().len());
                    if let Some(cursor) = cursors.after(&page).filter(|_| room > 0) {
                        next = request
                            .with(&["params", "cursor"], quote(&cursor).as_bytes())
                            .ok();
                    }
                    pages.push((place, page));
                }
                pages
            });
        }
        let mut pages = asking.join_all().await.concat();
        pages.sort_by_key(|(place, _)| *place);
        pages
    }
}

/// The response to `resources/read`, with the URI that the client asked for in place of `own`.
fn with_uri(response: Vec<u8>, own: &str, asked: Json<'_>) -> Vec<u8> {
    let json = Json::new(&response);
    let contents = json.get("result").get("contents");
    if !contents.exists() {
        return response;
    }
    let renamed =
        Vec::from_iter(
            contents
                .items()
                .into_iter()
                .map(|item| match item.get("uri").is(own) {
                    true => item.with(&["uri"], asked.raw()),
                    false => item.raw().to_vec(),
                }),
        );
    json.with(
        &["result", "contents"],
        &Json::array(renamed.iter().map(|item| Json::new(item))),
    )
}

fn no_such_method(id: Json<'_>) -> Line {
    vec![rpc::error(id, code::NO_SUCH_METHOD, "Method not found")]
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
