//! A client's request, and what it is about.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use crate::hosted::origin::Origin;
use crate::plan::Hints;
use crate::wire::mcp_headers::McpHeaders;
use crate::wire::{Era, Field, Json, Message, Method};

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

/// All that deciding, asking and recording know of a request.
pub(super) struct Action<'a> {
    pub subject: Subject<'a>,
    pub method: Cow<'static, str>,
    /// What restrictions are held against, and a question shows. It is a part of `source`.
    pub arguments: Json<'a>,
    pub source: &'a Bytes,
    /// The request's `_meta`.
    pub meta: Json<'a>,
    pub request_bytes: usize,
    /// Cancelled when nobody would see the result.
    pub left: Option<&'a CancellationToken>,
}

impl Request {
    pub(super) fn action<'a>(&'a self, subject: Subject<'a>) -> Action<'a> {
        let message = &self.message;
        Action {
            method: match message.known() {
                Method::Other => message.method().into_owned().into(),
                known => known.name().into(),
            },
            arguments: match subject {
                Subject::Tool(_) => message.field(Field::Arguments),
                _ => message.params(),
            },
            source: message.bytes(),
            meta: message.field(Field::Meta),
            request_bytes: message.bytes().len(),
            left: Some(&self.left),
            subject,
        }
    }
}

/// What a request is about, as the grant names it.
pub(super) enum Subject<'a> {
    Tool(Cow<'a, str>),
    Resource(Cow<'a, str>),
    Prompt(Cow<'a, str>),
    Method(Cow<'a, str>),
    /// A request that is not MCP, which the rules for tools decide.
    Named(Cow<'a, str>, Hints),
}

impl<'a> Subject<'a> {
    /// The error names the parameter that is missing.
    pub(super) fn of(request: &'a Message) -> Result<Self, &'static str> {
        let params = request.params();
        let name = || request.field(Field::Name).string().ok_or("name");
        match request.known() {
            Method::CallTool => name().map(Self::Tool),
            Method::GetPrompt => name().map(Self::Prompt),
            Method::ReadResource | Method::Subscribe | Method::Unsubscribe => {
                params.get("uri").string().map(Self::Resource).ok_or("uri")
            }
            Method::Complete => {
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
            Self::Tool(name) | Self::Method(name) | Self::Named(name, _) => Cow::Borrowed(name),
            Self::Resource(uri) => format!("resource:{uri}").into(),
            Self::Prompt(name) => format!("prompt:{name}").into(),
        }
    }
}
