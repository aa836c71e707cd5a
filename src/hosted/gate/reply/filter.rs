//! Leaves what is denied out of a response, before it is scrubbed.

use crate::config::Decision;
use crate::hosted::gate::grant::Grant;
use crate::hosted::gate::request::Subject;
use crate::hosted::upstream::{Connection, Listing};
use crate::wire::{Era, Invalid, Json, Message, Method, apps};

/// All pages in one, since not every client follows a cursor.
pub(in crate::hosted::gate) fn tools(
    grant: &Grant,
    connection: &Connection,
    listing: Listing,
) -> Result<Message, Invalid> {
    let Listing {
        response,
        ttl,
        catalog,
    } = listing;
    if response.error().exists() {
        return Ok(response);
    }
    let shown = catalog.entries.iter().filter(|entry| {
        let tool = Subject::Tool(entry.name.as_str().into());
        grant.verdict(&tool, Some(&catalog)).decision != Decision::Deny
    });
    let mut result = response.result().retain(|key| key != b"nextCursor");
    if let Some(ttl) = ttl {
        result = Json::new(&result).with(&["ttlMs"], ttl.to_string().as_bytes());
    }
    let shown = Json::array(shown.map(|entry| Json::new(&entry.raw)));
    let result = Json::new(&result).with(&["tools"], &shown);
    response.with(&["result"], &private(connection, "tools", result))
}

/// One page of prompts, resources or resource templates. Any other response stays as it is.
pub(in crate::hosted::gate) fn page(
    grant: &Grant,
    connection: &Connection,
    method: Method,
    page: Message,
) -> Result<Message, Invalid> {
    let (capability, list, key) = match method {
        _ if !page.result().is_object() => return Ok(page),
        Method::ListPrompts => ("prompts", "prompts", "name"),
        Method::ListResources => ("resources", "resources", "uri"),
        Method::ListTemplates => ("resources", "resourceTemplates", "uriTemplate"),
        _ => return Ok(page),
    };
    let subject = if list == "prompts" {
        Subject::Prompt
    } else {
        Subject::Resource
    };
    let shown = page.result().get(list).items().into_iter().filter(|item| {
        let verdict = item
            .get(key)
            .string()
            .map(|name| grant.verdict(&subject(name), None));
        verdict.is_some_and(|verdict| verdict.decision != Decision::Deny)
    });
    let result = page.result().with(&[list], &Json::array(shown));
    page.with(&["result"], &private(connection, capability, result))
}

/// A list is this attempt's alone, and a new grant can change it. Where the server has no
/// notifications that could say so, a modern client must not keep it.
fn private(connection: &Connection, capability: &str, mut result: Vec<u8>) -> Vec<u8> {
    if let Some(handshake) = connection
        .handshake()
        .filter(|handshake| handshake.era == Era::Modern)
    {
        result = Json::new(&result).with(&["cacheScope"], br#""private""#);
        if !handshake.announces(capability) {
            result = Json::new(&result).with(&["ttlMs"], b"0");
        }
    }
    result
}

/// The response to a request that was granted can still name or hold resources that are not.
pub(in crate::hosted::gate) fn granted(
    grant: &Grant,
    request: &Message,
    response: Message,
    approved: bool,
) -> Result<Message, Invalid> {
    match request.known() {
        Method::ReadResource => retain(response, &["result", "contents"], |item| {
            let uri = item.get("uri");
            // An app's page may have been granted through its tool.
            let is_asked_page =
                |uri: &str| apps::is_page(uri) && request.params().get("uri").is(uri);
            !uri.exists()
                || uri
                    .string()
                    .is_some_and(|uri| is_asked_page(&uri) || grant.may_read(&uri, approved))
        }),
        Method::Complete => {
            let size = response.bytes().len();
            let response = retain(response, &["result", "completion", "values"], |value| {
                let uris = value
                    .string()
                    .map(|value| completed(request.params(), &value));
                uris.is_some_and(|uris| uris.iter().all(|uri| grant.may_read(uri, true)))
            })?;
            if response.bytes().len() == size {
                return Ok(response);
            }
            let uncounted = response
                .result()
                .get("completion")
                .retain(|key| key != b"total");
            response.with(&["result", "completion"], &uncounted)
        }
        _ => Ok(response),
    }
}

fn retain(
    response: Message,
    path: &[&str],
    keep: impl Fn(&Json<'_>) -> bool,
) -> Result<Message, Invalid> {
    let items = path
        .iter()
        .fold(response.json(), |json, key| json.get(key))
        .items();
    if items.iter().all(&keep) {
        return Ok(response);
    }
    response.with(path, &Json::array(items.into_iter().filter(keep)))
}

/// The resources that a completion's value names: itself if it is a URI, and the template that it
/// fills in.
fn completed(params: Json<'_>, value: &str) -> Vec<String> {
    let mut uris = Vec::from_iter(value.contains(":/").then(|| value.to_owned()));
    if let Some(template) = params.get("ref").get("uri").string() {
        let argument = params.get("argument").get("name");
        let known = params.get("context").get("arguments");
        let mut pieces = template.split('{');
        let mut uri = pieces.next().unwrap_or_default().to_owned();
        for (variable, after) in pieces.map(|piece| piece.split_once('}').unwrap_or((piece, ""))) {
            // RFC 6570's operators and modifiers.
            let name = variable
                .trim_start_matches(['+', '/'])
                .trim_end_matches('*');
            uri.extend(variable.starts_with('/').then_some('/'));
            match known.get(name).string() {
                _ if argument.string().as_deref() == Some(name) => uri += value,
                Some(known) => uri += &known,
                None => uri += &format!("{{{name}}}"),
            }
            uri += after;
        }
        uris.push(uri);
    }
    uris
}
