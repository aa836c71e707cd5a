//! Holds a condition against a tool's `inputSchema`. Where the schema does not say, it finds no fault.

use serde_json::Value;

use crate::config::{Condition, Scalar, Test};

/// How many schemas are looked at for one value, since `$ref` can lead in a circle.
const MOST_SCHEMAS: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    Fits,
    /// The schema does not describe the object that would hold the argument.
    Unknown,
    /// With the names that the tool has in its place.
    Lacks(Vec<String>),
    /// With what the tool takes.
    CannotMatch(String),
}

pub(crate) fn fit(condition: &Condition, root: &Value) -> Fit {
    let mut schemas = alternatives(vec![root], root);
    for step in condition.name.split('.') {
        let lists = schemas.iter().filter_map(|at| at["properties"].as_object());
        let lists = Vec::from_iter(lists);
        let found = Vec::from_iter(lists.iter().filter_map(|list| list.get(step)));
        if found.is_empty() {
            let is_open = |at: &&Value| {
                let more = &at["additionalProperties"];
                let unlisted = at["properties"].is_null() && *more != false;
                takes(at, "object") && (unlisted || more.is_object() || *more == true)
            };
            let names = lists.iter().flat_map(|list| list.keys().cloned());
            return match schemas.is_empty() || schemas.iter().any(is_open) {
                true => Fit::Unknown,
                false => Fit::Lacks(names.collect()),
            };
        }
        schemas = alternatives(found, root);
    }
    let may_be = |kind| schemas.iter().any(|at| takes(at, kind));
    let fits = match &condition.test {
        Test::Absent => true,
        Test::OneOf(values) => {
            (values.iter()).all(|value| schemas.iter().any(|at| offers(at, value)))
        }
        Test::Range { .. } => may_be("number") || may_be("integer"),
        Test::Pattern(_) | Test::Host(_) | Test::Under(_) => may_be("string"),
    };
    if fits || schemas.is_empty() {
        return Fit::Fits;
    }
    let taken = schemas.iter().map(|at| match &at["enum"] {
        Value::Null => format!("the type {}", at["type"]),
        values => format!("one of {values}"),
    });
    Fit::CannotMatch(Vec::from_iter(taken).join(" or "))
}

/// The schemas that a value or its items may have, with references and unions unfolded.
fn alternatives<'a>(mut open: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    let mut all = Vec::new();
    for _ in 0..MOST_SCHEMAS {
        let Some(at) = open.pop() else { return all };
        let before = open.len();
        let pointer = at["$ref"].as_str().and_then(|to| to.strip_prefix('#'));
        open.extend(pointer.and_then(|pointer| root.pointer(pointer)));
        for union in ["anyOf", "oneOf", "allOf"] {
            open.extend(at[union].as_array().into_iter().flatten());
        }
        if at["type"] == "array" || at["items"].is_object() {
            open.push(&at["items"]);
        }
        if open.len() == before || at["properties"].is_object() || at["type"].is_array() {
            all.push(at);
        }
    }
    Vec::new()
}

fn takes(schema: &Value, kind: &str) -> bool {
    match &schema["type"] {
        Value::String(only) => only == kind,
        Value::Array(kinds) => kinds.iter().any(|own| own == kind),
        _ => true,
    }
}

fn offers(schema: &Value, value: &Scalar) -> bool {
    match value {
        Scalar::Text(text) => {
            let listed = schema["enum"].as_array();
            takes(schema, "string") && listed.is_none_or(|all| all.iter().any(|own| own == text))
        }
        Scalar::Number(number) => {
            takes(schema, "number") || number.is_whole() && takes(schema, "integer")
        }
        Scalar::Bool(_) => takes(schema, "boolean"),
    }
}
