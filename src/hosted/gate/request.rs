//! A client's request, and what it is about.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use crate::hosted::origin::Origin;
use crate::wire::mcp_headers::McpHeaders;
use crate::wire::{Era, Field, Message};

#[derive(Clone)]
pub(crate) struct Request {
    pub message: Message,
    pub era: Era,
    /// `None` if the request is not held to any.
    pub headers: Option<McpHeaders>,
    /// What the client's legacy session declared, as JSON, and the log level that it has set.
    pub capabilities: Option<Bytes>,
    pub log_level: Option<&'static str>,
    pub origin: Arc<Origin>,
    /// Cancelled when the client no longer reads the reply.
    pub left: CancellationToken,
}

/// What a request is about, as the grant names it.
pub(super) enum Subject<'a> {
    Tool(Cow<'a, str>),
    Resource(Cow<'a, str>),
    Prompt(Cow<'a, str>),
    Method(Cow<'a, str>),
}

impl<'a> Subject<'a> {
    /// The error names the parameter that is missing.
    pub(super) fn of(request: &'a Message) -> Result<Self, &'static str> {
        let params = request.params();
        let name = || request.field(Field::Name).string().ok_or("name");
        match &*request.method() {
            "tools/call" => name().map(Self::Tool),
            "prompts/get" => name().map(Self::Prompt),
            "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
                params.get("uri").string().map(Self::Resource).ok_or("uri")
            }
            "completion/complete" => {
                let [kind, name, uri] =
                    ["type", "name", "uri"].map(|key| params.get("ref").get(key));
                let subject = match kind.string().as_deref() {
                    Some("ref/prompt") if !uri.exists() => name.string().map(Self::Prompt),
                    Some("ref/resource") => uri.string().map(Self::Resource),
                    _ => None,
                };
                subject.ok_or("ref")
            }
            _ => Ok(Self::Method(request.method())),
        }
    }

    pub(super) fn label(&self) -> Cow<'_, str> {
        match self {
            Self::Tool(name) | Self::Method(name) => Cow::Borrowed(name),
            Self::Resource(uri) => format!("resource:{uri}").into(),
            Self::Prompt(name) => format!("prompt:{name}").into(),
        }
    }
}
