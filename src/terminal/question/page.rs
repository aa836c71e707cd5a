//! The lines of a question. What the agent wrote is escaped, and never stands in the labels' column.

use unicode_width::UnicodeWidthChar;

use crate::attempt::Confirm;
use crate::terminal::style::Style;
use crate::text::harmless;
use crate::wire::Json;

const LABEL_WIDTH: usize = 10;
/// In characters: a text up to the first length is shown whole, and a longer one up to the second.
const WHOLE: usize = 200;
const FOLDED: usize = 60;
const MOST_ARGUMENTS: usize = 20;

pub(crate) struct Line {
    label: Option<&'static str>,
    text: String,
    style: Style,
}

impl Line {
    fn new(label: Option<&'static str>, text: &str, style: Style) -> Self {
        let text = harmless(text).into_owned();
        Self { label, text, style }
    }

    pub(crate) fn plain(text: &str) -> Vec<Self> {
        let line = |text| Self::new(None, text, Style::Plain);
        text.lines().map(line).collect()
    }

    pub(super) fn warning(text: &str) -> Self {
        Self::new(None, text, Style::Warn)
    }

    pub(super) fn field(label: &'static str, texts: Vec<String>) -> impl Iterator<Item = Self> {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        let labelled = labels.zip(texts);
        labelled.map(|(label, text)| Self::new(Some(label), &text, Style::Plain))
    }

    /// Painted, and no wider than `width`. Rows after the first are indented further, so that the
    /// rest of a value cannot pass for another argument.
    pub(crate) fn rows(&self, width: usize) -> Vec<String> {
        let (mut margin, next) = match self.label {
            Some(label) => (format!("{label:<LABEL_WIDTH$}"), LABEL_WIDTH + 2),
            None => (String::new(), 0),
        };
        let (mut rows, mut rest) = (Vec::new(), self.text.as_str());
        loop {
            let row;
            (row, rest) = split_at_width(rest, width.saturating_sub(margin.len()));
            rows.push(Style::Dim.paint(&margin) + &self.style.paint(row));
            if rest.is_empty() {
                return rows;
            }
            margin = " ".repeat(next);
        }
    }
}

/// The first part has at least one character, if there is one.
fn split_at_width(text: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let over = text.char_indices().find(|&(at, c)| {
        used += c.width().unwrap_or(0);
        used > width && at > 0
    });
    text.split_at(over.map_or(text.len(), |(at, _)| at))
}

pub(super) fn arguments(question: &Confirm) -> Json<'_> {
    let given = question.arguments.as_ref();
    given.map_or_else(Json::default, |raw| Json::new(raw.get().as_bytes()))
}

pub(super) fn head(question: &Confirm, folder: Option<&str>) -> Vec<Line> {
    let tool = question.tool.as_deref().unwrap_or("(the whole server)");
    let tool = question.host.is_none().then(|| fold(tool));
    let restricted = question.restricted.iter().flatten().map(|(name, value)| {
        let value = value.as_ref().map(|value| compact(value.get()));
        member(name, value.as_deref().unwrap_or("(not given)"))
    });
    let fields = [
        ("Server", vec![question.server.clone()]),
        ("Tool", tool.into_iter().collect()),
        ("Host", question.host.iter().cloned().collect()),
        ("Secret", question.secret.iter().cloned().collect()),
        ("Rule", vec![question.rule.clone()]),
        ("Values", restricted.collect()),
        ("Risk", question.risk.iter().cloned().collect()),
        ("Folder", folder.into_iter().map(String::from).collect()),
    ];
    let lines = |(label, texts)| Line::field(label, texts);
    fields.into_iter().flat_map(lines).collect()
}

/// One argument to a line, the short ones first.
pub(super) fn folded(json: &str) -> Vec<String> {
    let members = Json::new(json.as_bytes()).members();
    if members.is_empty() {
        return vec![fold(&compact(json))];
    }
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut members: Vec<_> = members
        .iter()
        .map(|(name, value)| (text(name), compact(&text(value.raw()))))
        .collect();
    members.sort_by_key(|(_, value)| value.len());
    let shown = members.iter().take(MOST_ARGUMENTS);
    let mut lines: Vec<_> = shown.map(|(name, value)| member(name, value)).collect();
    if let more @ 1.. = members.len() - lines.len() {
        lines.push(format!("… and {more} more; v shows all"));
    }
    lines
}

fn member(name: &str, value: &str) -> String {
    format!("{}: {}", fold(&crate::wire::quote(name)), fold(value))
}

pub(super) fn fold(text: &str) -> String {
    if text.chars().nth(WHOLE).is_none() {
        return text.to_owned();
    }
    let start: String = text.chars().take(FOLDED).collect();
    format!("{start}… ({} bytes; v shows all)", text.len())
}

/// [`indented`] on one line.
fn compact(json: &str) -> String {
    let mut compact = String::new();
    for line in indented(json) {
        compact += if compact.ends_with(',') { " " } else { "" };
        compact += line.trim_start();
    }
    compact
}

/// Valid JSON laid out for reading. Keys and numbers stay exactly as they are, which a parser would
/// not promise; padding and needless escapes, which could hide something, go.
pub(super) fn indented(json: &str) -> Vec<String> {
    let (mut lines, mut line, mut depth, mut rest) = (Vec::new(), String::new(), 0_usize, json);
    let mut break_line = |line: &mut String, depth: usize| {
        lines.push(std::mem::replace(line, "  ".repeat(depth.min(8))))
    };
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        let closes_at_once = || rest[1..].trim_start().starts_with(['}', ']']);
        match first {
            '"' => {
                let mut strings = serde_json::Deserializer::from_str(rest)
                    .into_iter::<&serde_json::value::RawValue>();
                let raw = strings
                    .next()
                    .and_then(Result::ok)
                    .map_or(rest, |raw| raw.get());
                length = raw.len();
                line += &serde_json::from_str::<serde_json::Value>(raw)
                    .map_or_else(|_| raw.to_owned(), |text| text.to_string());
            }
            '{' | '[' | ',' => {
                line.push(first);
                depth += usize::from(first != ',');
                if !closes_at_once() {
                    break_line(&mut line, depth);
                }
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                if !line.ends_with(['{', '[']) {
                    break_line(&mut line, depth);
                }
                line.push(first);
            }
            ':' => line += ": ",
            _ if first.is_ascii_whitespace() => {}
            _ => line.push(first),
        }
        rest = &rest[length..];
    }
    break_line(&mut line, 0);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_shown_exactly_and_cannot_hide() {
        let json = r#"{"n":  12345678901234567890123, "n":1.10,"cmd":"\u0072m {a,b}\"","none":[ ],"in":{"a":[1]}}"#;
        let expected = [
            "{",
            r#"  "n": 12345678901234567890123,"#,
            r#"  "n": 1.10,"#,
            r#"  "cmd": "rm {a,b}\"","#,
            r#"  "none": [],"#,
            r#"  "in": {"#,
            r#"    "a": ["#,
            "      1",
            "    ]",
            "  }",
            "}",
        ];
        assert_eq!(indented(json), expected);
    }

    #[test]
    fn short_arguments_come_first_and_long_ones_are_folded_with_their_size() {
        let body = "é".repeat(500);
        let json = format!(r#"{{"body":"{body}","labels":[ 1,{{"a":2}} ],"repo":"api"}}"#);
        let start = "é".repeat(FOLDED - 1);
        let expected = [
            r#""repo": "api""#,
            r#""labels": [1, {"a": 2}]"#,
            &format!(r#""body": "{start}… (1002 bytes; v shows all)"#),
        ];
        assert_eq!(folded(&json), expected);

        let many: Vec<_> = (0..25).map(|n| format!(r#""k{n}":0"#)).collect();
        let lines = folded(&format!("{{{}}}", many.join(",")));
        assert_eq!(lines[MOST_ARGUMENTS..], ["… and 5 more; v shows all"]);
    }

    #[test]
    fn the_rest_of_a_value_stays_out_of_the_labels_column() {
        let line = Line::field("Tool", vec!["日本語Rule x".into()]).next();
        let rows = line.unwrap().rows(16);
        let plain = |row: &String| anstream::adapter::strip_str(row).to_string();
        let expected = ["Tool      日本語", "            Rule", "             x"];
        assert_eq!(rows.iter().map(plain).collect::<Vec<_>>(), expected);
    }
}
