//! Spans, by the field numbers of `opentelemetry/proto/trace/v1/trace.proto`.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::protobuf::Proto;
use crate::audit::{Call, Ending, parse_traceparent};
use crate::scrub::Scrubbed;

const ATTRIBUTE: u64 = 9;
const INTERNAL: u64 = 1;
const SERVER: u64 = 2;

/// The attempt's span, which is sent at its end.
pub(super) struct Root {
    attempt: String,
    trace: [u8; 16],
    span: [u8; 8],
    began: SystemTime,
}

fn span_id() -> [u8; 8] {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low).to_be_bytes()
}

impl Root {
    pub(super) fn new(attempt: &str) -> Self {
        Self {
            attempt: attempt.into(),
            trace: uuid::Uuid::new_v4().into_bytes(),
            span: span_id(),
            began: SystemTime::now(),
        }
    }

    pub(super) fn end(&self, reason: Ending, labels: &Scrubbed<Value>) -> Proto {
        let span = Proto::default().bytes(1, self.trace).bytes(2, self.span);
        let mut span = self.finish(span, "mcp-valet attempt", INTERNAL, self.began);
        for (name, value) in labels.as_object().into_iter().flatten() {
            span = span.attribute(
                ATTRIBUTE,
                &format!("mcp_valet.label.{name}"),
                value.as_str().unwrap_or_default(),
            );
        }
        let words = serde_json::json!(reason);
        let span = span.attribute(
            ATTRIBUTE,
            "mcp_valet.end",
            words.as_str().unwrap_or_default(),
        );
        with_error(span, matches!(reason, Ending::Failed).then_some("failed"))
    }

    /// A child of the call's `traceparent` with a link to the attempt, or else the attempt's child.
    pub(super) fn call(&self, call: &Scrubbed<Call>) -> Proto {
        let given = call.traceparent.as_deref().and_then(parse_traceparent);
        let (trace, parent) = given.unwrap_or((self.trace, self.span));
        let mut span = Proto::default()
            .bytes(1, trace)
            .bytes(2, span_id())
            .bytes(4, parent);
        if given.is_some() {
            span = span.bytes(
                13,
                Proto::default().bytes(1, self.trace).bytes(2, self.span),
            );
        }
        let is_tool = call.method == "tools/call";
        let (tool, prompt, uri) = match is_tool {
            true => (Some(&*call.tool), None, None),
            false => (
                None,
                call.tool.strip_prefix("prompt:"),
                call.tool.strip_prefix("resource:"),
            ),
        };
        let name = format!("{} {}", call.method, tool.or(prompt).unwrap_or_default());
        let took = Duration::try_from_secs_f64(call.duration_ms / 1000.0).unwrap_or_default();
        span = self.finish(span, name.trim_end(), SERVER, SystemTime::now() - took);
        let id = call.call.to_string();
        let attributes = [
            ("mcp.method.name", Some(&*call.method)),
            ("gen_ai.operation.name", is_tool.then_some("execute_tool")),
            ("gen_ai.tool.name", tool),
            ("gen_ai.prompt.name", prompt),
            ("mcp.resource.uri", uri),
            ("mcp_valet.server", Some(&*call.server)),
            ("mcp_valet.call", Some(&*id)),
            ("mcp_valet.decision", Some(call.decision)),
            ("mcp_valet.rule", Some(&*call.rule)),
            ("mcp_valet.approver", call.approver.as_deref()),
        ];
        for (key, value) in attributes
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
        {
            span = span.attribute(ATTRIBUTE, key, value);
        }
        with_error(span, Some(call.outcome).filter(|outcome| *outcome != "ok"))
    }

    fn finish(&self, span: Proto, name: &str, kind: u64, began: SystemTime) -> Proto {
        let nanos = |at: SystemTime| {
            at.duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as u64
        };
        let span = span
            .bytes(5, name)
            .number(6, kind)
            .fixed64(7, nanos(began))
            .fixed64(8, nanos(SystemTime::now()));
        span.attribute(ATTRIBUTE, "mcp_valet.attempt", &self.attempt)
    }
}

fn with_error(span: Proto, error: Option<&str>) -> Proto {
    match error {
        Some(kind) => span
            .attribute(ATTRIBUTE, "error.type", kind)
            .bytes(15, Proto::default().number(3, 2)),
        None => span,
    }
}

/// An `ExportTraceServiceRequest`.
pub(super) fn request(spans: Vec<Proto>) -> Proto {
    let (name, version) = (env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    let resource = Proto::default()
        .attribute(1, "service.name", name)
        .attribute(1, "service.version", version);
    let scoped = Proto::default().bytes(1, Proto::default().bytes(1, name).bytes(2, version));
    let scoped = spans
        .into_iter()
        .fold(scoped, |scoped, span| scoped.bytes(2, span));
    Proto::default().bytes(1, Proto::default().bytes(1, resource).bytes(2, scoped))
}
