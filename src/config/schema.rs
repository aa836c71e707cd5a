//! Generates `packaging/valet.schema.json` from the types of `file`. Only tests compile it, so the
//! shipped binary carries no generator.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::file::File;
use super::restrict_keys::{Literal, Strings};
use super::syntax::{Argv, Open, Table, Text};

macro_rules! inline_schema {
    ($type:ident $(<$param:ident>)?, |$generator:pat_param| $schema:expr) => {
        impl$(<$param: JsonSchema>)? JsonSchema for $type$(<$param>)? {
            fn inline_schema() -> bool {
                true
            }
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

inline_schema!(Table<T>, |generator| BTreeMap::<String, T>::json_schema(
    generator
));
inline_schema!(
    Text,
    |_| json_schema!({"type": ["string", "integer", "boolean"]})
);
inline_schema!(Argv, |generator| json_schema!({
    "type": ["array", "string"],
    "items": Text::json_schema(generator),
}));
inline_schema!(
    Literal,
    |_| json_schema!({"type": ["string", "number", "boolean"]})
);
inline_schema!(
    Strings,
    |_| json_schema!({"type": ["array", "string"], "items": {"type": "string"}})
);
inline_schema!(Open<T>, |generator| {
    let mut schema = T::json_schema(generator);
    schema.remove("additionalProperties");
    schema
});

/// The schema as editors get it. Draft 7 is the newest that TOML editors read.
fn generate() -> String {
    // The types' defaults only mean "not given"; the real ones are filled in later.
    let no_defaults = |schema: &mut Schema| drop(schema.remove("default"));
    let settings = schemars::generate::SchemaSettings::draft07()
        .with_transform(schemars::transform::RecursiveTransform(no_defaults));
    let mut schema = settings.into_generator().into_root_schema_for::<File>();
    schema.insert("title".into(), "mcp-valet attempt file".into());
    serde_json::to_string_pretty(&schema).unwrap() + "\n"
}

#[test]
fn the_committed_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/valet.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, generate()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == generate(),
        "the schema is stale: run `UPDATE_SCHEMA=1 cargo test schema`"
    );
}
