//! A `restrict` block as it is written. The comments here become the JSON Schema's descriptions.

use std::fmt;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::syntax::Table;
use super::{Decimal, Scalar};

/// Lowers the decision for a call whose arguments do not pass, or that is one too many.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct RestrictKeys {
    /// The tools that it holds for: names, patterns, groups and risks.
    pub tools: Vec<String>,
    /// What each argument must be. A name with dots reaches into objects.
    #[serde(default)]
    pub args: Table<Wanted>,
    /// How many calls to these tools may be sent in one attempt.
    pub max_calls: Option<u64>,
    /// What a call that does not pass gets. By default `deny`.
    pub otherwise: Option<Otherwise>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum Otherwise {
    Deny,
    Confirm,
}

/// A value, a list of values, or a test.
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
pub(super) enum Wanted {
    One(Literal),
    Any(Vec<Literal>),
    Test(Box<TestKeys>),
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct TestKeys {
    /// A string that matches one of these patterns.
    pub pattern: Option<Strings>,
    /// A number of at least this.
    #[cfg_attr(test, schemars(with = "Option<f64>"))]
    pub min: Option<Literal>,
    /// A number of at most this.
    #[cfg_attr(test, schemars(with = "Option<f64>"))]
    pub max: Option<Literal>,
    /// An http or https URL on one of these hosts, each as HOST, HOST:PORT or HOST:*.
    pub host: Option<Strings>,
    /// An absolute path inside one of these folders. One may start with `${workspace}`.
    pub under: Option<Strings>,
    /// `true`: the argument must not be given.
    pub absent: Option<bool>,
    /// `true`: the argument may be left out.
    pub optional: Option<bool>,
}

/// A string, number or boolean, which keeps its type.
pub(super) struct Literal(pub Scalar);

/// One string, or a list of them.
pub(super) struct Strings(pub Vec<String>);

struct LiteralShape;

impl Visitor<'_> for LiteralShape {
    type Value = Scalar;
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a number, true or false")
    }
    fn visit_str<E: Error>(self, text: &str) -> Result<Scalar, E> {
        Ok(Scalar::Text(text.to_owned()))
    }
    fn visit_bool<E: Error>(self, value: bool) -> Result<Scalar, E> {
        Ok(Scalar::Bool(value))
    }
    fn visit_i64<E: Error>(self, number: i64) -> Result<Scalar, E> {
        Ok(Scalar::Number(Decimal::new(&number.to_string())))
    }
    fn visit_f64<E: Error>(self, number: f64) -> Result<Scalar, E> {
        let inexact = "this number cannot be kept exactly; write a whole number that fits in 64 \
                       bits, or one of at most 15 digits";
        (Decimal::of_float(number).map(Scalar::Number)).ok_or_else(|| E::custom(inexact))
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LiteralShape).map(Self)
    }
}

impl<'de> Deserialize<'de> for Wanted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        fn one<'de, E: Error>(value: impl IntoDeserializer<'de, E>) -> Result<Wanted, E> {
            Literal::deserialize(value.into_deserializer()).map(Wanted::One)
        }
        struct Shape;
        impl<'de> Visitor<'de> for Shape {
            type Value = Wanted;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value, a list of values, or a table such as { absent = true }")
            }
            fn visit_str<E: Error>(self, text: &str) -> Result<Wanted, E> {
                one(text)
            }
            fn visit_bool<E: Error>(self, value: bool) -> Result<Wanted, E> {
                one(value)
            }
            fn visit_i64<E: Error>(self, number: i64) -> Result<Wanted, E> {
                one(number)
            }
            fn visit_f64<E: Error>(self, number: f64) -> Result<Wanted, E> {
                one(number)
            }
            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Wanted, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(Wanted::Any)
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Wanted, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(map)).map(Wanted::Test)
            }
        }
        deserializer.deserialize_any(Shape)
    }
}

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape;
        impl<'de> Visitor<'de> for Shape {
            type Value = Vec<String>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }
            fn visit_str<E: Error>(self, text: &str) -> Result<Vec<String>, E> {
                Ok(vec![text.to_owned()])
            }
            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<String>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }
        deserializer.deserialize_any(Shape).map(Self)
    }
}
