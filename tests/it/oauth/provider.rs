//! An MCP server that is its own authorization server. Each refresh token is good for one use, and
//! a second use ends the whole login.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use crate::support::upstream::{Peer, Request, Upstream};
use crate::support::wait_until;

pub type Form = BTreeMap<String, String>;

#[derive(Default)]
pub struct State {
    /// Merged into the metadata of the resource, of the issuer, and into each token response.
    pub resource: Value,
    pub issuer: Value,
    pub issued: Value,
    /// The good access tokens, with their scopes.
    pub access: BTreeMap<String, String>,
    pub refresh: Option<(String, String)>,
    /// The one that a client must present, if any.
    pub client_secret: Option<String>,
    /// The token endpoint fails with this status.
    pub outage: Option<u16>,
    /// The token endpoint does its work, and keeps the answer back while this is set.
    pub hold: bool,
    /// It speaks the HTTP+SSE transport, with one stream at a time.
    pub http_sse: bool,
    /// Entra's way: any `resource` is refused.
    pub refuses_resource: bool,
    /// The `resource` that it wants, if not the server's URL.
    pub wants_resource: Option<String>,
    /// Atlassian's way: a redirect to `localhost` cannot be registered.
    pub refuses_localhost: bool,
    /// Google's way: no refresh token without `access_type=offline`.
    pub wants_offline: bool,
    /// GitHub's way: a refresh token that is no good gets this error, with status 200.
    pub bad_refresh: Option<&'static str>,
    /// The `Retry-After` of an outage.
    pub retry_after: Option<u32>,
    /// The redirect's `iss`, if not the origin.
    pub iss: Option<String>,
    stream: Option<Sender<Value>>,
    pub authorizations: Vec<Form>,
    pub token_requests: Vec<Form>,
    serial: u32,
}

pub struct Provider {
    pub upstream: Upstream,
    state: Arc<Mutex<State>>,
}

fn merged(mut base: Value, more: &Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}

fn form(text: &[u8]) -> Form {
    form_urlencoded::parse(text).into_owned().collect()
}

impl Provider {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let upstream = Upstream::start(move |upstream, request, peer| {
            answer(&shared, upstream, request, peer)
        });
        Self { upstream, state }
    }

    pub fn origin(&self) -> String {
        format!("http://127.0.0.1:{}", self.upstream.port)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn grants(&self, kind: &str) -> usize {
        let state = self.state();
        state
            .token_requests
            .iter()
            .filter(|form| form["grant_type"] == kind)
            .count()
    }

    /// The owner agrees at this URL. Gives the address that the browser is sent to.
    pub fn consent(&self, url: &str) -> Url {
        let query = url
            .strip_prefix(&format!("{}/authorize?", self.origin()))
            .expect(url);
        let asked = form(query.trim().as_bytes());
        let iss = self.state().iss.clone().unwrap_or(self.origin());
        let mut answer = vec![
            ("code", "the-made-up-code"),
            ("state", &asked["state"]),
            ("iss", &iss),
        ];
        if self.state().refuses_resource && asked.contains_key("resource") {
            answer[0] = ("error", "invalid_request");
            answer.push((
                "error_description",
                "AADSTS901002: The 'resource' request parameter is not supported.",
            ));
        }
        let redirect = Url::parse_with_params(&asked["redirect_uri"], answer).unwrap();
        self.state().authorizations.push(asked);
        redirect
    }
}

fn answer(shared: &Mutex<State>, upstream: &Upstream, request: &Request, peer: &mut Peer) {
    let origin = format!("http://127.0.0.1:{}", upstream.port);
    let mut state = shared.lock().unwrap();
    let path = request.head.line.split([' ', '?']).nth(1).unwrap();
    // Some servers take a key as the last segment.
    match path.split("/made-up-key").next().unwrap() {
        "/.well-known/oauth-protected-resource/mcp" => {
            let metadata =
                json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]});
            peer.json(200, &merged(metadata, &state.resource));
        }
        "/.well-known/oauth-authorization-server"
        | "/.well-known/oauth-authorization-server/other" => {
            let metadata = json!({"issuer": origin, "code_challenge_methods_supported": ["S256"],
                "authorization_endpoint": format!("{origin}/authorize"),
                "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register")});
            peer.json(200, &merged(metadata, &state.issuer));
        }
        "/register"
            if state.refuses_localhost && request.body.to_string().contains("localhost") =>
        {
            peer.json(400, &json!({"error": "invalid_redirect_uri"}));
        }
        "/register" => peer.json(201, &json!({"client_id": "registered"})),
        "/token" => {
            let (status, body) = state.token(request, &origin);
            let header = state
                .retry_after
                .map(|seconds| format!("retry-after: {seconds}\r\n"));
            drop(state);
            wait_until("the answer may go", || !shared.lock().unwrap().hold);
            peer.reply(status, &header.unwrap_or_default(), &body.to_string());
        }
        path @ ("/mcp" | "/messages") => {
            let token = request
                .header("authorization")
                .trim_start_matches("Bearer ");
            let challenge = |parameters| format!("www-authenticate: Bearer {parameters}\r\n");
            let text = request.body["params"]["arguments"]["text"].as_str();
            match (state.access.get(token), text) {
                (None, _) => {
                    let metadata = format!("{origin}/.well-known/oauth-protected-resource/mcp");
                    let parameters = format!("scope=\"read\", resource_metadata=\"{metadata}\"");
                    peer.reply(401, &challenge(parameters), "");
                }
                _ if state.http_sse => older(state, path, request, peer),
                (Some(scope), Some("write")) if !scope.contains("write") => {
                    let parameters = "error=\"insufficient_scope\", scope=\"write\"".into();
                    peer.reply(403, &challenge(parameters), "");
                }
                (_, Some("forbidden")) => peer.reply(403, "", "not your page"),
                (_, Some("never")) => peer.reply(401, "", ""),
                (_, Some("leak")) => {
                    let refresh = state.refresh.clone().unwrap_or_default().0;
                    let secret = state.client_secret.clone().unwrap_or_default();
                    peer.json(
                        200,
                        &request.text(format!("{token} {refresh} {secret}").trim()),
                    );
                }
                _ if request.name() == "tools/list" => {
                    // Each account has a tool of its own, and gets a cookie.
                    let own = token.replace("LEAK-access-", "of_");
                    let tool =
                        |name: &str| json!({"name": name, "inputSchema": {"type": "object"}});
                    let list = request.result(json!({"tools": [tool("echo"), tool(&own)]}));
                    let headers =
                        format!("content-type: application/json\r\nset-cookie: {own}=1\r\n");
                    peer.reply(200, &headers, &list.to_string());
                }
                _ => upstream.usual(request, peer),
            }
        }
        _ => peer.reply(404, "", ""),
    }
}

fn older(mut state: MutexGuard<State>, path: &str, request: &Request, peer: &mut Peer) {
    if request.name() == "GET" {
        let (sender, messages) = channel();
        state.stream = Some(sender);
        drop(state);
        peer.begin_events();
        peer.chunk("event: endpoint\ndata: /messages\n\n");
        messages.iter().for_each(|message| peer.event(&message));
        peer.hang_up();
    } else if let ("/messages", Some(stream)) = (path, &state.stream) {
        peer.reply(202, "", "");
        for message in request.answers() {
            let _ = stream.send(message);
        }
    } else {
        peer.reply(405, "", "");
    }
}

impl State {
    fn token(&mut self, request: &Request, origin: &str) -> (u16, Value) {
        let form = form(&request.bytes);
        self.token_requests.push(form.clone());
        let basic = request.header("authorization").strip_prefix("Basic ");
        let basic = basic.map(|text| String::from_utf8(STANDARD.decode(text).unwrap()).unwrap());
        let basic = basic.map(|pair| {
            let secret = percent_encoding::percent_decode_str(pair.split(':').nth(1).unwrap());
            secret.decode_utf8().unwrap().into_owned()
        });
        let secret = basic.or(form.get("client_secret").cloned());
        let resource = self
            .wants_resource
            .clone()
            .unwrap_or(format!("{origin}/mcp"));
        let resource = (!self.refuses_resource).then_some(resource);
        if let Some(status) = self.outage {
            let said = format!("cannot look up {:?}", form.get("refresh_token"));
            return (
                status,
                json!({"error": "server_error", "error_description": said}),
            );
        } else if secret != self.client_secret {
            let said = format!("{secret:?} is wrong");
            return (
                401,
                json!({"error": "invalid_client", "error_description": said}),
            );
        } else if form.get("resource") != resource.as_ref() {
            return (400, json!({"error": "invalid_target"}));
        }
        let scope = match form["grant_type"].as_str() {
            "authorization_code" => {
                let asked = self.authorizations.last().unwrap();
                let proof =
                    URL_SAFE_NO_PAD.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
                let good = proof == asked["code_challenge"]
                    && form["redirect_uri"] == asked["redirect_uri"];
                good.then(|| asked.get("scope").cloned().unwrap_or_default())
            }
            "refresh_token" => {
                let good = self
                    .refresh
                    .take()
                    .filter(|(token, _)| *token == form["refresh_token"]);
                self.access.clear();
                good.map(|(_, scope)| scope)
            }
            _ => form.get("scope").cloned(),
        };
        let Some(scope) = scope else {
            return match self.bad_refresh {
                Some(code) => (200, json!({"error": code})),
                None => (400, json!({"error": "invalid_grant"})),
            };
        };
        self.serial += 1;
        let [access, refresh] =
            ["access", "refresh"].map(|kind| format!("LEAK-{kind}-{:04}", self.serial));
        let mut issued =
            json!({"access_token": access, "token_type": "bearer", "expires_in": 3600});
        let is_offline = self
            .authorizations
            .last()
            .is_some_and(|asked| asked.get("access_type").is_some_and(|it| it == "offline"));
        if form["grant_type"] != "client_credentials" && (is_offline || !self.wants_offline) {
            issued["refresh_token"] = refresh.as_str().into();
            self.refresh = Some((refresh, scope.clone()));
        }
        self.access.insert(access, scope);
        (200, merged(issued, &self.issued))
    }
}
