//! Names a GraphQL request by the top-level fields of all its operations.

use std::collections::{BTreeSet, HashMap};

use apollo_parser::cst::{Definition, Selection, SelectionSet};
use apollo_parser::{Lexer, Parser, TokenKind};

use super::request::Unnamed::{self, Uncertain};
use super::request::{MOST_NAMES, Named, Request};
use crate::wire::{Json, quote};

/// Parsing holds up other calls, and a mutation's large values belong in its variables.
const LONGEST_QUERY: usize = 256 << 10;
const DEEPEST: usize = 100;

/// Rails also serves it with a suffix, as in `/api/graphql.json`. GitLab takes the same requests at
/// `/api/glql`, and may be installed under a folder.
pub(super) fn is_endpoint(path: &str, request: Request) -> bool {
    let segments = Vec::from_iter(path.split('/').skip(1));
    let is_it = |at: usize| {
        let name = segments.get(at).and_then(|it| it.split(['.', ';']).next());
        // An owner may be called `graphql`, and its pages are no endpoint.
        let is_page = request.is_get() && segments.len() > at + 1;
        matches!(name, Some("graphql" | "glql")) && !is_page
    };
    match segments[..] {
        ["api", "v3" | "v4", ..] | [_, "api", _] => is_it(2),
        ["api", ..] => is_it(1),
        _ => is_it(0),
    }
}

pub(super) fn names(request: Request) -> Result<Vec<Named>, Unnamed> {
    // GitLab takes a parameter of the URL, or of a form, in place of the one in the JSON.
    let is_plain = request.method() == "POST"
        && request.head.uri.query().is_none()
        && request.content_type().trim_end_matches(";charset=utf-8") == "application/json";
    if !is_plain {
        return Err(Uncertain(
            "GraphQL must be a POST of application/json in UTF-8, with no parameter in the URL",
        ));
    }
    let body = Json::strict(request.whole_body()?, DEEPEST)
        .ok_or(Uncertain("its JSON is not valid, or repeats a key"))?;
    let is_known = |key: &[u8]| matches!(key, b"query" | b"variables" | b"operationName");
    if !body.is_object() || !body.members().iter().all(|(key, _)| is_known(key)) {
        return Err(Uncertain(
            "it is a batch, or has other keys than query, variables and operationName",
        ));
    }
    let query = body.get("query").string();
    let query = query.ok_or(Uncertain("it has no query"))?;
    let variables = Some(body.get("variables")).filter(|it| it.exists());
    let variables = String::from_utf8_lossy(variables.map_or(b"{}", Json::raw));
    let arguments = format!(r#"{{"variables":{variables},"query":{}}}"#, quote(&query));
    let fields = fields(&query)?;
    if fields.len() * arguments.len() > 4 * request.body.len().max(LONGEST_QUERY) {
        return Err(Uncertain("it has too many fields for its size"));
    }
    let named = |(kind, field)| Named {
        name: format!("{kind} {field}"),
        is_read: kind == "query",
        arguments: arguments.clone(),
    };
    Ok(fields.into_iter().map(named).collect())
}

/// Each with the kind of its operation.
fn fields(query: &str) -> Result<BTreeSet<(&'static str, String)>, Unnamed> {
    let invalid = || Uncertain("its GraphQL is not valid, or nests too deeply");
    if query.len() > LONGEST_QUERY {
        return Err(Uncertain("its GraphQL is over 256 KiB"));
    }
    if is_ambiguous(query) {
        return Err(Uncertain(
            "its GraphQL has a control character, four quotes in a row, or a backslash in a block string",
        ));
    }
    let tree = Parser::new(query).recursion_limit(DEEPEST).parse();
    if tree.errors().next().is_some() {
        return Err(invalid());
    }
    let mut operations = Vec::new();
    let mut fragments = HashMap::new();
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => {
                let kind = match operation.operation_type() {
                    Some(kind) if kind.mutation_token().is_some() => "mutation",
                    Some(kind) if kind.query_token().is_none() => "subscription",
                    _ => "query",
                };
                operations.push((kind, operation.selection_set().ok_or_else(invalid)?));
            }
            Definition::FragmentDefinition(fragment) => {
                let name = fragment.fragment_name().and_then(|name| name.name());
                let name = name.ok_or_else(invalid)?.text().to_string();
                let selections = fragment.selection_set().ok_or_else(invalid)?;
                if fragments.insert(name, selections).is_some() {
                    return Err(invalid());
                }
            }
            _ => return Err(invalid()),
        }
    }
    let fields = top_level(operations, &fragments).ok_or_else(invalid)?;
    match fields.len() {
        0 => Err(invalid()),
        1..=MOST_NAMES => Ok(fields),
        _ => Err(Uncertain("it has over 1000 fields")),
    }
}

/// Follows fragments, and looks behind aliases.
fn top_level(
    mut open: Vec<(&'static str, SelectionSet)>,
    fragments: &HashMap<String, SelectionSet>,
) -> Option<BTreeSet<(&'static str, String)>> {
    let mut fields = BTreeSet::new();
    let mut followed = BTreeSet::new();
    while let Some((kind, set)) = open.pop() {
        for selection in set.selections() {
            match selection {
                Selection::Field(field) => {
                    fields.insert((kind, field.name()?.text().to_string()));
                }
                Selection::InlineFragment(inline) => open.push((kind, inline.selection_set()?)),
                Selection::FragmentSpread(spread) => {
                    let name = spread.fragment_name()?.name()?.text().to_string();
                    let set = fragments.get(&name)?;
                    if followed.insert((kind, name)) {
                        open.push((kind, set.clone()));
                    }
                }
            }
        }
    }
    Some(fields)
}

/// Lexers differ on whether a lone carriage return ends a comment, and on where a block string ends
/// that has a backslash or a fourth quote. Each could hide an operation from us.
fn is_ambiguous(query: &str) -> bool {
    let is_odd =
        |c: char| (c.is_control() && !"\n\t".contains(c)) || "\u{2028}\u{2029}".contains(c);
    query.split("\r\n").any(|line| line.contains(is_odd))
        || query.contains("\"\"\"\"")
        || Lexer::new(query).flatten().any(|token| {
            token.kind() == TokenKind::StringValue
                && token.data().starts_with(r#"""""#)
                && token.data().contains('\\')
        })
}
