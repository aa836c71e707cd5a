//! One JSON-RPC message: its bytes, and where the parts that we read are.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::json::Json;
use super::method::Method;
use super::scan::{Fault, Level, Problem, Rules, scan};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Request,
    Notification,
    Response,
}

/// Members of `params` or `result` that are found during the one pass over a message.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Field {
    Name,
    Arguments,
    Meta,
    IsError,
    ResultType,
    InputResponses,
    RequestState,
    Task,
}

const FIELDS: [&str; 8] = [
    "name",
    "arguments",
    "_meta",
    "isError",
    "resultType",
    "inputResponses",
    "requestState",
    "task",
];
const ENVELOPE: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("it is not valid JSON (at byte {0})")]
    Syntax(usize),
    #[error("it is not valid JSON (it ends too soon)")]
    Unfinished,
    #[error("it nests deeper than {0} levels (limits.nesting)")]
    TooDeep(usize),
    #[error("it has a repeated key (before byte {0})")]
    RepeatedKey(usize),
    #[error("it has a key that a server could mistake for \"{0}\"")]
    Lookalike(&'static str),
    #[error("it is not one JSON-RPC 2.0 object: {0}")]
    Shape(&'static str),
}

/// A valid message, on one line. It is one pointer, since a call moves it through many futures.
#[derive(Debug, Clone)]
pub(crate) struct Message(Arc<Parsed>);

#[derive(Debug, Clone)]
struct Parsed {
    bytes: Bytes,
    kind: Kind,
    method: Method,
    envelope: [Range<usize>; ENVELOPE.len()],
    fields: [Range<usize>; FIELDS.len()],
}

impl Message {
    /// Strict, so that the gate and the server cannot read two different calls in it.
    pub(crate) fn from_client(bytes: Bytes, nesting: usize) -> Result<Self, Invalid> {
        Self::parse(
            bytes,
            Rules {
                nesting,
                unique_keys: true,
            },
        )
    }

    pub(crate) fn from_server(bytes: Bytes, nesting: usize) -> Result<Self, Invalid> {
        Self::parse(
            bytes,
            Rules {
                nesting,
                unique_keys: false,
            },
        )
    }

    fn parse(mut bytes: Bytes, rules: Rules) -> Result<Self, Invalid> {
        let mut found = Found::default();
        let deepest = if rules.unique_keys { 3 } else { 2 };
        let scanned = scan(&bytes, rules, |path, value| {
            if path.len() <= deepest {
                found.note(path, value, rules.unique_keys);
            }
        })
        .map_err(|Fault { problem, at }| match problem {
            Problem::Unfinished => Invalid::Unfinished,
            Problem::Syntax => Invalid::Syntax(at),
            Problem::TooDeep => Invalid::TooDeep(rules.nesting),
            Problem::RepeatedKey => Invalid::RepeatedKey(at),
        })?;
        let Range { start, end } = scanned.value;
        if !bytes[end..].iter().all(|byte| b" \t\r\n".contains(byte)) {
            return Err(Invalid::Syntax(end));
        }
        std::str::from_utf8(&bytes).map_err(|error| Invalid::Syntax(error.valid_up_to()))?;
        match bytes[start] {
            b'{' => {}
            b'[' => return Err(Invalid::Shape("batches are not accepted")),
            _ => return Err(Invalid::Shape("it is not an object")),
        }
        let Found {
            mut envelope,
            mut fields,
            invalid,
        } = found;
        if let Some(invalid) = invalid {
            return Err(invalid);
        }
        let kind = classify(
            envelope.clone().map(|place| Json::new(&bytes[place])),
            rules,
        )?;
        let method = Json::new(&bytes[envelope[2].clone()]).string();
        let method = method.map_or(Method::Other, |name| Method::named(&name));
        bytes.truncate(end);
        if start > 0 {
            bytes = bytes.slice(start..);
            for place in envelope.iter_mut().chain(&mut fields) {
                *place = place.start.saturating_sub(start)..place.end.saturating_sub(start);
            }
        }
        if scanned.has_line_breaks {
            // They can only be between tokens, and would make two messages of one on stdio.
            bytes = bytes
                .iter()
                .map(|b| if b"\r\n".contains(b) { b' ' } else { *b })
                .collect();
        }
        Ok(Self(Arc::new(Parsed {
            bytes,
            kind,
            method,
            envelope,
            fields,
        })))
    }

    /// The same message, owned through another handle on the same bytes.
    pub(crate) fn backed_by(mut self, same: Bytes) -> Self {
        if std::ptr::eq(&same[..], &self.0.bytes[..]) {
            Arc::make_mut(&mut self.0).bytes = same;
        }
        self
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    pub(crate) fn kind(&self) -> Kind {
        self.0.kind
    }

    pub(crate) fn json(&self) -> Json<'_> {
        Json::new(&self.0.bytes)
    }

    pub(crate) fn id(&self) -> Json<'_> {
        self.at(&self.0.envelope[1])
    }

    /// Empty for a response.
    pub(crate) fn method(&self) -> Cow<'_, str> {
        self.method_json().string().unwrap_or_default()
    }

    pub(crate) fn known(&self) -> Method {
        self.0.method
    }

    pub(crate) fn method_json(&self) -> Json<'_> {
        self.at(&self.0.envelope[2])
    }

    pub(crate) fn params(&self) -> Json<'_> {
        self.at(&self.0.envelope[3])
    }

    pub(crate) fn result(&self) -> Json<'_> {
        self.at(&self.0.envelope[4])
    }

    pub(crate) fn error(&self) -> Json<'_> {
        self.at(&self.0.envelope[5])
    }

    pub(crate) fn field(&self, field: Field) -> Json<'_> {
        self.at(&self.0.fields[field as usize])
    }

    /// What comes before and after the id, without a copy.
    pub(crate) fn around_id(&self) -> (Bytes, Bytes) {
        let id = &self.0.envelope[1];
        (self.0.bytes.slice(..id.start), self.0.bytes.slice(id.end..))
    }

    /// A copy with separate parts of this message replaced. Parts that it lacks are left out.
    pub(crate) fn replacing<const N: usize>(&self, edits: [(Json<'_>, &[u8]); N]) -> Bytes {
        let mut edits = edits.map(|(part, new)| {
            let start = part
                .raw()
                .first()
                .and_then(|first| self.0.bytes.element_offset(first));
            (start.map(|start| (start, start + part.raw().len())), new)
        });
        edits.sort_unstable_by_key(|(place, _)| *place);
        // Exact, since `Bytes` needs a second allocation for a vector with room to spare.
        let size = edits.iter().fold(self.0.bytes.len(), |size, (place, new)| {
            place.map_or(size, |(start, end)| size + new.len() - (end - start))
        });
        let mut out = Vec::with_capacity(size);
        let mut copied = 0;
        for (place, new) in edits {
            let Some((start, end)) = place else { continue };
            out.extend_from_slice(&self.0.bytes[copied..start]);
            out.extend_from_slice(new);
            copied = end;
        }
        out.extend_from_slice(&self.0.bytes[copied..]);
        out.into()
    }

    /// This message with the member at `path` set to `value`, which must be valid JSON.
    pub(crate) fn with(&self, path: &[&str], value: &[u8]) -> Result<Self, Invalid> {
        Self::from_server(self.json().with(path, value).into(), usize::MAX)
    }

    fn at(&self, place: &Range<usize>) -> Json<'_> {
        Json::new(&self.0.bytes[place.clone()])
    }
}

#[derive(Default)]
struct Found {
    envelope: [Range<usize>; ENVELOPE.len()],
    fields: [Range<usize>; FIELDS.len()],
    invalid: Option<Invalid>,
}

impl Found {
    #[inline]
    fn note(&mut self, path: &[Level<'_>], value: Range<usize>, strict: bool) {
        let slot = |names: &[&str], key: &[u8]| names.iter().position(|n| n.as_bytes() == key);
        let (own, guarded): (_, &[&str]) = match path {
            [top] => {
                if let Some(slot) = slot(&ENVELOPE, &top.key) {
                    if !self.envelope[slot].is_empty() {
                        self.invalid = Some(Invalid::RepeatedKey(value.end));
                    }
                    self.envelope[slot] = value;
                    return;
                }
                (&top.key, &ENVELOPE)
            }
            [top, member] if matches!(&*top.key, b"params" | b"result") => {
                if let Some(slot) = slot(&FIELDS, &member.key) {
                    self.fields[slot] = value;
                    return;
                }
                (&member.key, GUARDED_PARAMS)
            }
            [top, parent, member] if *top.key == *b"params" => match &*parent.key {
                b"ref" => (&member.key, &["type", "name", "uri"]),
                b"notifications" => (&member.key, &["resourceSubscriptions", "taskIds"]),
                b"_meta" => (&member.key, GUARDED_META),
                _ => return,
            },
            _ => return,
        };
        if strict && slot(guarded, own).is_none() {
            let own = folded(&String::from_utf8_lossy(own));
            if let Some(name) = guarded.iter().find(|name| name.eq_ignore_ascii_case(&own)) {
                self.invalid = Some(Invalid::Lookalike(name));
            }
        }
    }
}

const GUARDED_PARAMS: &[&str] = &[
    "name",
    "arguments",
    "_meta",
    "uri",
    "ref",
    "notifications",
    "inputResponses",
    "taskId",
];
const GUARDED_META: &[&str] = &[
    "progressToken",
    "io.modelcontextprotocol/clientCapabilities",
];

/// A name as the most forgiving server would compare it: Go ignores case, with `ſ` for `s` and
/// `K` for `k`; C stops at a NUL; others trim.
pub(crate) fn folded(name: &str) -> String {
    let name = name.split('\0').next().unwrap_or_default().trim();
    if name.is_ascii() {
        name.to_ascii_lowercase()
    } else {
        name.to_uppercase().to_lowercase()
    }
}

fn classify(envelope: [Json<'_>; ENVELOPE.len()], rules: Rules) -> Result<Kind, Invalid> {
    let [version, id, method, params, result, error] = envelope;
    let present = |json: Json<'_>| !json.raw().is_empty();
    let usable_id = id.is_number() || id.raw().starts_with(b"\"");
    let shape = |why| Err(Invalid::Shape(why));
    if !version.is("2.0") {
        return shape("\"jsonrpc\" must be \"2.0\"");
    }
    if !present(method) {
        return match (present(result), error.exists()) {
            _ if present(params) => shape("it has no \"method\""),
            (false, false) => shape("it has no \"method\", \"result\" or \"error\""),
            (true, true) if result.exists() => shape("it has both a result and an error"),
            (true, false) if !usable_id => shape("a result needs an \"id\""),
            _ => Ok(Kind::Response),
        };
    }
    if method.string().is_none() {
        shape("\"method\" must be a string")
    } else if present(result) || present(error) {
        shape("it is both a request and a response")
    } else if params.exists() && !params.is_object() {
        shape("\"params\" must be an object")
    } else if usable_id {
        Ok(Kind::Request)
    } else if id.exists() || (present(id) && rules.unique_keys) {
        shape("\"id\" must be a string or a number")
    } else {
        Ok(Kind::Notification)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(rest: &str) -> Result<Message, Invalid> {
        Message::from_client(format!(" {{\"jsonrpc\":\"2.0\",{rest}}}\n").into(), 8)
    }

    #[test]
    fn a_message_becomes_one_line_and_keeps_its_payload() {
        let call =
            client("\"params\":{\r\n\"name\":\"a\",\"n\":1.10},\"method\":\"m\",\"id\":\"x\"");
        let call = call.unwrap();
        assert_eq!(call.field(Field::Name).string().unwrap(), "a");
        assert_eq!(
            call.replacing([(call.id(), b"7"), (Json::default(), b"8")]),
            r#"{"jsonrpc":"2.0","params":{  "name":"a","n":1.10},"method":"m","id":7}"#
        );
    }

    #[test]
    fn what_two_parsers_could_read_differently_is_refused() {
        let params =
            |members: &str| client(&format!(r#""id":1,"method":"m","params":{{{members}}}"#));
        for repeated in [
            r#""name":"a","n\u0061me":"b""#,
            r#""arguments":{"x":[{"a":1,"a":2}]}"#,
        ] {
            assert!(
                matches!(params(repeated), Err(Invalid::RepeatedKey(_))),
                "{repeated}"
            );
        }
        for (members, name) in [
            (r#""name":"a","Name":"b""#, "name"),
            (r#""name\u0000x":"b""#, "name"),
            (r#""argumentſ":{}"#, "arguments"),
            (r#""ref":{"URI":"x"}"#, "uri"),
            (r#""_meta":{"progressToKen":1}"#, "progressToken"),
        ] {
            assert_eq!(params(members).unwrap_err(), Invalid::Lookalike(name));
        }
        assert_eq!(
            client(r#""method":"a","METHOD":"b""#).unwrap_err(),
            Invalid::Lookalike("method")
        );
        assert!(params(r#""arguments":{"Name":1,"name":2,"ref":{"URI":3}}"#).is_ok());
        assert_eq!(
            params(r#""a":[[[[[[[]]]]]]]"#).unwrap_err(),
            Invalid::TooDeep(8)
        );
    }

    #[test]
    fn json_is_valid_exactly_when_serde_says_so() {
        let long = "x".repeat(200);
        let values = "0 -0 01 - 1. 1.5e+3 1e .5 tru nul [] [1,] [,1] {} {\"a\"} {\"a\":1,} NaN";
        let strings = ["\\n", "\\x", "\\u12g4", "\\u00e9", "\t", "\"", "\\", "é"];
        let strings = strings.iter().flat_map(|odd| {
            [0, 7, 8, 63, 64, 130, 199].map(|at| format!("\"{}{odd}{}\"", &long[..at], &long[at..]))
        });
        for value in values.split(' ').map(String::from).chain(strings) {
            let valid = serde_json::from_str::<serde_json::Value>(&value).is_ok();
            assert_eq!(
                client(&format!(r#""id":1,"result":{value}"#)).is_ok(),
                valid,
                "{value}"
            );
        }
    }
}
