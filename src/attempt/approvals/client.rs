//! A question as the text of a form in the client.

use crate::attempt::Confirm;
use crate::text::harmless;

/// The arguments are shown whole, since a yes covers all of them.
pub(super) fn text(question: &Confirm) -> String {
    let subject = question.tool.as_deref().unwrap_or("the whole server");
    let mut lines = vec![format!(
        "mcp-valet: allow {subject} of {}?",
        question.server
    )];
    lines.extend(
        question
            .arguments
            .iter()
            .map(|arguments| format!("Arguments: {arguments}")),
    );
    lines.extend(question.risk.iter().map(|risk| format!("Risk: {risk}")));
    lines.push(format!("Asked because of: {}", question.rule));
    Vec::from_iter(lines.iter().map(|line| harmless(line))).join("\n")
}
