//! A message as people read it.

use chrono::SecondsFormat;
use serde_json::{Value, json};

use crate::builtin::messages::Message;
use crate::cli::output::Style;
use crate::text::harmless;

pub(super) fn for_people(message: &Message) -> String {
    let word = |name: Value| name.as_str().map(str::to_owned);
    let at = message.sent_at.to_rfc3339_opts(SecondsFormat::Secs, true);
    let kind = word(json!(message.kind)).unwrap_or_default();
    let mut text = Style::Bold.paint(&format!("{at} {kind} {}", message.message_id)) + "\n";
    let fields = [
        ("channel", Some(message.channel_id.to_string())),
        ("from", Some(message.sender_agent_id.to_string())),
        (
            "to",
            message.recipient_agent_id.map(|agent| agent.to_string()),
        ),
        ("to role", message.recipient_role.clone()),
        ("verdict", word(json!(message.verdict))),
        ("head", message.head_sha.clone()),
    ];
    let references = message.references.iter().map(|reference| {
        (
            "see",
            word(json!(reference.kind)).map(|kind| format!("{kind} {}", reference.value)),
        )
    });
    for (name, value) in fields.into_iter().chain(references) {
        if let Some(value) = value {
            text += &Style::Dim.paint(&format!("{name:<8}{}", harmless(&value)));
            text.push('\n');
        }
    }
    // Indented, so that a body cannot pass for another message.
    for line in message.body.lines() {
        text += &format!("    {}\n", harmless(line));
    }
    text + "\n"
}
