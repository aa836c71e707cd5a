//! A refusal in the form in which each tool prints it.

use bytes::Bytes;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::json;

use super::class::{Api, Client, Push};

/// git shows one line for each ref, and a packet has a limit.
const LONGEST_FOR_GIT: usize = 2000;

pub(super) fn response(
    api: Api,
    client: &Client,
    request: &HeaderMap,
    text: &str,
) -> Response<Bytes> {
    let line = text.replace(char::is_control, " ");
    let line = &line[..line.floor_char_boundary(LONGEST_FOR_GIT)];
    // After a POST, git prints the body only of a reply that succeeds.
    let (status, media_type, body) = match (api, client) {
        (Api::Aws { service, is_s3 }, _) => return aws(service, is_s3, request, text),
        (_, Client::Api) => {
            let body = json!({"message": text, "error": text}).to_string();
            (StatusCode::FORBIDDEN, "application/json", body)
        }
        (_, Client::GitRefs) => (StatusCode::FORBIDDEN, "text/plain", format!("{line}\n")),
        (_, Client::GitFetch) => {
            let body = packet(&format!("ERR {line}\n"));
            (StatusCode::OK, "application/x-git-upload-pack-result", body)
        }
        (_, Client::GitPush(push)) => {
            let body = report(push, line);
            (
                StatusCode::OK,
                "application/x-git-receive-pack-result",
                body,
            )
        }
    };
    reply(status, media_type, body)
}

fn reply(status: StatusCode, media_type: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let media_type = HeaderValue::from_static(media_type);
    response.headers_mut().insert(CONTENT_TYPE, media_type);
    // pnpm prints only this.
    let reason = ReasonPhrase::from_static(b"Refused by mcp-valet");
    response.extensions_mut().insert(reason);
    response
}

fn packet(text: &str) -> String {
    format!("{:04x}{text}", text.len() + 4)
}

/// Says of each ref that it was not updated.
fn report(push: &Push, why: &str) -> String {
    let mut packets = vec![packet("unpack ok\n")];
    packets.extend((push.refs.iter()).map(|name| packet(&format!("ng {name} {why}\n"))));
    packets.push("0000".into());
    if !push.has_side_band {
        return packets.concat();
    }
    let in_band = packets.iter().map(|inner| packet(&format!("\x01{inner}")));
    String::from_iter(in_band) + "0000"
}

/// Each of AWS's protocols has an error of its own.
fn aws(service: &str, is_s3: bool, request: &HeaderMap, text: &str) -> Response<Bytes> {
    let message = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let error = format!("<Error><Code>AccessDenied</Code><Message>{message}</Message></Error>");
    let media_type = request
        .get(CONTENT_TYPE)
        .map_or(&[][..], HeaderValue::as_bytes);
    let is_query = media_type.starts_with(b"application/x-www-form-urlencoded");
    let xml = match service {
        _ if is_s3 => error,
        "ec2" => format!("<Response><Errors>{error}</Errors></Response>"),
        _ if is_query || matches!(service, "route53" | "cloudfront") => {
            format!("<ErrorResponse>{error}</ErrorResponse>")
        }
        _ => {
            let body = json!({"__type": "AccessDeniedException", "message": text}).to_string();
            return reply(StatusCode::FORBIDDEN, "application/json", body);
        }
    };
    reply(StatusCode::FORBIDDEN, "text/xml", xml)
}
