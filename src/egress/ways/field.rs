//! A secret in the one query parameter, or top-level field of a body, that its `field` names.
//!
//! The value must be the whole field. In free text, such as a comment, an API would publish it.

use std::sync::Arc;

use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use memchr::memmem;
use percent_encoding::percent_decode_str;

use super::fields::{Field, Format};
use crate::egress::binding::{Binding, Released};
use crate::egress::program::Program;
use crate::egress::refusal::Refusal;
use crate::egress::request::{Request, Stop};
use crate::scrub::Echo;

/// For a secret without a `field`, a body of up to this size is read, to say that it needs one.
const GLANCE: usize = 64 << 10;
/// Of a field's name, in a message.
const LONGEST_NAME: usize = 64;

pub(super) async fn find(
    program: &Program,
    request: &mut Request,
    bindings: &[Arc<Binding>],
) -> Result<Vec<Arc<Binding>>, Stop> {
    let mut carried = in_url(request, bindings)?;
    carried.extend(in_body(program, request).await?);
    Ok(carried)
}

/// URLs are logged, so a placeholder anywhere but in its field is refused.
fn in_url(request: &Request, bindings: &[Arc<Binding>]) -> Result<Vec<Arc<Binding>>, Refusal> {
    let uri = &request.head.uri;
    let url = uri.path_and_query().map_or("", |url| url.as_str());
    let url = Vec::from_iter(percent_decode_str(url));
    let fields = Format::Query.fields(uri.query().unwrap_or_default().as_bytes());
    let mut carried = Vec::new();
    for binding in bindings {
        let holding = fields.iter().filter(|field| binding.is_in(&field.value));
        let (own, stray): (Vec<_>, Vec<_>) = holding.partition(|it| is_its_field(binding, it));
        let everywhere = memmem::find_iter(&url, &binding.placeholder).count();
        if !stray.is_empty() || everywhere > own.len() {
            let field = stray.iter().find_map(|it| name_to_suggest(binding, it));
            return Err(Refusal::InUrl(binding.name.clone(), field));
        }
        if !own.is_empty() {
            carried.push(binding.clone());
        }
    }
    Ok(carried)
}

async fn in_body(program: &Program, request: &mut Request) -> Result<Vec<Arc<Binding>>, Stop> {
    let to = &request.to;
    let mut bindings = program.own_bindings();
    bindings.retain(|it| it.ask || it.names(&to.host, to.port));
    let Some(format) = body_format(&request.head.headers).filter(|_| !bindings.is_empty()) else {
        return Ok(Vec::new());
    };
    let length = request.head.headers.get(CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let most = match bindings.iter().any(|it| it.field.is_some()) {
        true => program.limits.request_bytes,
        false if length.is_some_and(|length| length <= GLANCE) => GLANCE,
        false => return Ok(Vec::new()),
    };
    let body = request.body.read_ahead(most).await?;
    if body.len() > most {
        return match bindings.iter().find(|it| it.is_in(body)) {
            Some(binding) => Err(Refusal::BodyTooLarge(binding.name.clone(), most).into()),
            None => Ok(Vec::new()),
        };
    }
    let fields = format.fields(body);
    let mut carried = Vec::new();
    for binding in bindings {
        let mut holding = fields.iter().filter(|field| binding.is_in(&field.value));
        if holding.clone().any(|field| is_its_field(&binding, field)) {
            carried.push(binding);
        } else if binding.is_in(body) || holding.clone().next().is_some() {
            let field = holding.find_map(|field| name_to_suggest(&binding, field));
            let fix = field.map(|name| format!("; if it belongs there, set field = {name:?}"));
            let secret = &binding.name;
            let fault = format!(
                "sent the placeholder of the secret {secret:?} to {to} in a body, where it was \
                 not replaced{}",
                fix.unwrap_or_default()
            );
            program.ledger.failed(format!("{to} {secret}"), fault);
        }
    }
    Ok(carried)
}

pub(super) async fn put(request: &mut Request, released: &[Released]) -> Result<Vec<Echo>, Stop> {
    let mut echoes = Vec::new();
    for Released { binding, value } in released {
        let Some(name) = &binding.field else { continue };
        let placeholder = &binding.placeholder;
        let value = value.expose();
        let mut fill = |format: Format, text: &[u8]| {
            let filled = format.fill(text, name, placeholder, value)?;
            let [sent, shown] = [value, placeholder].map(|it| format.encode(it));
            echoes.push(Echo::new(sent.as_bytes(), shown.as_bytes()));
            Some(filled)
        };
        let uri = &mut request.head.uri;
        if let Some(query) = fill(Format::Query, uri.query().unwrap_or_default().as_bytes()) {
            let url = [uri.path().as_bytes(), b"?", &query].concat();
            *uri = url.try_into().or(Err(Refusal::Malformed(TOO_LONG)))?;
        }
        if let Some(format) = body_format(&request.head.headers)
            && request.body.is_whole()
            && let Some(body) = fill(format, request.body.read_ahead(0).await?)
        {
            request.replace_body(body.into());
        }
    }
    Ok(echoes)
}

const TOO_LONG: &str = "its URL would be over 64 KiB with the secret in it";

fn is_its_field(binding: &Binding, field: &Field) -> bool {
    let name = binding.field.as_ref();
    name.is_some_and(|name| name.as_bytes() == field.name)
        && field.value == binding.placeholder.as_bytes()
}

/// The field's name, if it holds just the placeholder and could be the secret's `field`.
fn name_to_suggest(binding: &Binding, field: &Field) -> Option<String> {
    let name = str::from_utf8(&field.name).ok()?;
    let fits = field.value == binding.placeholder.as_bytes() && name.len() <= LONGEST_NAME;
    fits.then(|| name.to_owned())
}

/// `None` unless the headers leave no doubt how the API reads the body.
fn body_format(headers: &HeaderMap) -> Option<Format> {
    let mut types = headers.get_all(CONTENT_TYPE).iter();
    let (Some(kind), None) = (types.next(), types.next()) else {
        return None;
    };
    let kind = kind.to_str().ok()?.split(';').next()?;
    match kind.trim().to_ascii_lowercase().as_str() {
        _ if headers.contains_key(CONTENT_ENCODING) => None,
        "application/x-www-form-urlencoded" => Some(Format::Form),
        kind if kind == "application/json" || kind.ends_with("+json") => Some(Format::Json),
        _ => None,
    }
}
