//! Reads typed values from the tree. Serde's usual errors quote the offending value; these give
//! the key and the fix in its place.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Expected, Unexpected, Visitor};

use super::problem::{Key, Problem, Segment, nearest, suggest};
use super::tree::{Node, Value};

/// A value that a control plane writes: keys that we do not know are ignored, at any depth.
/// [`Reader`] knows it by its name.
#[derive(Default, serde::Deserialize)]
pub(crate) struct Open<T>(pub T);

pub(crate) fn read<T: de::DeserializeOwned>(node: &Node) -> Result<T, Problem> {
    read_with_warnings(node).map(|(value, _)| value)
}

/// Also names the ignored keys that look like mistakes.
pub(crate) fn read_with_warnings<T: de::DeserializeOwned>(
    node: &Node,
) -> Result<(T, Vec<Problem>), Problem> {
    let warnings = RefCell::default();
    let context = Context {
        open: false,
        top_keys: None,
        warnings: &warnings,
    };
    let value = T::deserialize(Reader { node, context })?;
    Ok((value, warnings.into_inner()))
}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "true or false",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) | Unexpected::Float(_) => "a number",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a table",
            Unexpected::Unit => "null",
            _ => "a string",
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn unknown_variant(typed: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!(
            "unknown value; {}",
            suggest(typed, known.iter().copied())
        ))
    }

    /// Only a test in a restriction's `args` gets here; [`Reader`] checks the keys of other tables.
    fn unknown_field(typed: &str, known: &'static [&'static str]) -> Self {
        let fix = suggest(typed, known.iter().copied());
        Key::top(typed).problem(format!(
            "unknown key; {fix} (in TOML, a name with dots needs quotes around it)"
        ))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("the key `{name}` is missing; add it"))
    }
}

/// What a value inherits from those around it.
#[derive(Clone, Copy)]
struct Context<'a> {
    /// It is inside an [`Open`].
    open: bool,
    /// The keys of the outermost struct, or `None` while that is the one being read.
    top_keys: Option<&'static [&'static str]>,
    warnings: &'a RefCell<Vec<Problem>>,
}

impl<'a> Context<'a> {
    /// Reads a value that is one `step` further in, which its problems and warnings then show.
    fn descend<'de, S: DeserializeSeed<'de>>(
        self,
        seed: S,
        node: &'a Node,
        step: impl Fn() -> Segment,
    ) -> Result<S::Value, Problem> {
        let earlier = self.warnings.borrow().len();
        let read = seed.deserialize(Reader {
            node,
            context: self,
        });
        for warning in &mut self.warnings.borrow_mut()[earlier..] {
            warning.key.0.insert(0, step());
        }
        read.map_err(|problem| problem.inside(step()))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    context: Context<'a>,
}

impl<'a> Reader<'a> {
    fn mismatch<T>(self, expected: &str) -> Result<T, Problem> {
        let scalar = expected.contains("number") || expected.contains("true");
        let (found, fix) = match self.node.value {
            Value::Null => ("null", ""),
            Value::Text(_) if scalar => ("a string", "; leave out the quotes"),
            Value::Text(_) if expected == "a list" => ("a string", "; write [\"one\", \"two\"]"),
            Value::Text(_) => ("a string", ""),
            Value::List(_) => ("a list", ""),
            Value::Table(_) => ("a table", ""),
            _ if expected == "a string" => ("a bare value", "; put it in quotes"),
            Value::Bool(_) => ("true or false", ""),
            Value::Integer(_) | Value::Float(_) => ("a number", ""),
            Value::Date => ("a date", "; put it in quotes"),
        };
        Err(Problem::new(format!(
            "expected {expected}, found {found}{fix}"
        )))
    }

    fn table<'de, V: Visitor<'de>>(
        self,
        entries: impl Iterator<Item = &'a (String, Node)>,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_map(Entries {
            entries,
            current: None,
            context: self.context,
        })
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Integer(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Text(text) => visitor.visit_str(text),
            Value::Date => self.mismatch("a string"),
            Value::List(items) => visitor.visit_seq(Items {
                items: items.iter().enumerate(),
                context: self.context,
            }),
            Value::Table(entries) => self.table(entries.iter(), visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Bool(value) => visitor.visit_bool(value),
            _ => self.mismatch("true or false"),
        }
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Integer(number @ 0..) => visitor.visit_i64(number),
            Value::Float(number) if number >= 0.0 && number.fract() == 0.0 => {
                visitor.visit_u64(number as u64)
            }
            Value::Integer(_) | Value::Float(_) => {
                Err(Problem::new("expected a whole number that is not negative"))
            }
            _ => self.mismatch("a whole number"),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Integer(_) | Value::Float(_) => self.deserialize_any(visitor),
            _ => self.mismatch("a number"),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.node.value {
            Value::Text(text) => visitor.visit_str(text),
            _ => self.mismatch("a string"),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.context.open |= name == "Open";
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::List(_) => self.deserialize_any(visitor),
            _ => self.mismatch("a list"),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Table(_) => self.deserialize_any(visitor),
            _ => self.mismatch("a table"),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let Value::Table(entries) = &self.node.value else {
            return match fields.len() {
                ..=12 => self.mismatch(&format!("a table (its keys: {})", fields.join(", "))),
                _ => self.mismatch("a table"),
            };
        };
        let known = |name: &str| fields.contains(&name);
        if let Some((name, _)) = entries
            .iter()
            .find(|(name, _)| !self.context.open && !known(name))
        {
            return Key::top(name).refuse(unknown_key(name, fields, self.context.top_keys));
        }
        let ignored = entries.iter().filter(|(name, _)| !known(name));
        let missed = ignored.filter_map(|(name, _)| near_miss(name, fields, entries));
        self.context.warnings.borrow_mut().extend(missed);
        self.context.top_keys.get_or_insert(fields);
        // A runner writes null for what it does not set.
        let set = entries
            .iter()
            .filter(|(name, node)| known(name) && !matches!(node.value, Value::Null));
        self.table(set, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match &self.node.value {
            Value::Text(text) => visitor.visit_enum(StrDeserializer::new(text)),
            _ => self.mismatch(&format!("one of {}", variants.join(", "))),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 f32 char str bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}

fn unknown_key(name: &str, fields: &[&str], top_keys: Option<&[&str]>) -> String {
    if top_keys.is_none() && matches!(name, "mcpServers" | "mcp_servers" | "mcp") {
        return "unknown key; did you mean `servers`? `mcp-valet init` converts a client's config"
            .into();
    }
    if top_keys.is_some_and(|keys| keys.contains(&name)) {
        return "this key belongs at the top level; in TOML, move it above the first [table]"
            .into();
    }
    format!("unknown key; {}", suggest(name, fields.iter().copied()))
}

/// A misspelt link or `deny` is ignored like any other key, and so leaves a grant wider than meant.
fn near_miss(name: &str, fields: &[&str], entries: &[(String, Node)]) -> Option<Problem> {
    let meant = nearest(name, fields.iter().copied())?;
    let is_typo = strsim::damerau_levenshtein(&name.to_lowercase(), meant) <= 2;
    // A longer name, such as `agent_grant_version`, or one beside the real key, is the writer's own.
    let is_own = name.len() > meant.len() + 2 || entries.iter().any(|(other, _)| other == meant);
    (is_typo || !is_own)
        .then(|| Key::top(name).problem(format!("this key is ignored; did you mean `{meant}`?")))
}

struct Items<'a, I> {
    items: I,
    context: Context<'a>,
}

impl<'de, 'a, I: Iterator<Item = (usize, &'a Node)>> de::SeqAccess<'de> for Items<'a, I> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        let context = self.context;
        let item = (self.items.next())
            .map(|(index, node)| context.descend(seed, node, || Segment::Index(index)));
        item.transpose()
    }
}

struct Entries<'a, I> {
    entries: I,
    current: Option<&'a (String, Node)>,
    context: Context<'a>,
}

impl<'de, 'a, I: Iterator<Item = &'a (String, Node)>> de::MapAccess<'de> for Entries<'a, I> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        self.current = self.entries.next();
        self.current
            .map(|(name, _)| seed.deserialize(StrDeserializer::new(name)))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        let (name, node) = self
            .current
            .ok_or_else(|| Problem::new("a value has no key"))?;
        self.context
            .descend(seed, node, || Segment::Name(name.clone()))
    }
}
