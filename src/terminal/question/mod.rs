//! A question as a person reads and answers it, the same in `approve` and over the agent's screen.

mod page;
mod typed;

use crate::attempt::approvals::Permanent;
use crate::attempt::{Answer, Confirm};
use crate::text::harmless;
pub(crate) use page::Line;
pub(crate) use typed::CHOICES;
use typed::Typed;

pub(crate) struct Question {
    pub confirm: Confirm,
    /// The attempt's, where it may be any.
    pub folder: Option<String>,
    /// The agent may be able to reach the place where it is answered.
    pub exposed: bool,
}

/// What a typed line leads to.
pub(crate) enum Response {
    Answer(Answer),
    Page(Vec<Line>),
    /// Lines for the attempt file.
    Permanent(String),
}

impl Question {
    pub(crate) fn page(&self) -> Vec<Line> {
        self.lines(page::folded)
    }

    fn lines(&self, arguments: fn(&str) -> Vec<String>) -> Vec<Line> {
        let mut lines = page::head(&self.confirm, self.folder.as_deref());
        if let Some(given) = &self.confirm.arguments {
            lines.extend(Line::field("Arguments", arguments(given.get())));
        }
        lines.extend(self.exposed.then(|| {
            Line::warning(
                "This agent is not confined by mcp-valet, so it may be able to answer its own questions.",
            )
        }));
        lines
    }

    /// The usual answers, shown with every question.
    pub(crate) fn choices(&self) -> &'static str {
        match (&self.confirm.host, &self.confirm.tool) {
            (None, Some(_)) => typed::ABOUT_A_CALL,
            _ => typed::ABOUT_THE_RUN,
        }
    }

    /// Names the tool again, since long arguments push the top off the screen.
    pub(crate) fn prompt(&self) -> String {
        let Confirm { server, tool, .. } = &self.confirm;
        if let Some(host) = &self.confirm.host {
            let what = match &self.confirm.secret {
                Some(secret) => format!("send the secret {secret} to"),
                None => "connect to".into(),
            };
            return format!(
                "May {}? [y/N/?] ",
                harmless(&format!("{server} {what} {host}"))
            );
        }
        let tool = page::fold(tool.as_deref().unwrap_or("as a whole"));
        format!("Allow {}? [y/N/?] ", harmless(&format!("{server} {tool}")))
    }

    pub(crate) fn respond(&self, line: &str) -> Response {
        let typed = typed::read(line);
        let names = match &typed {
            Some(Typed::Answer(answer)) => &answer.names[..],
            Some(Typed::Permanent(names)) => names,
            Some(Typed::ShowAll) | None => &[],
        };
        let arguments = page::arguments(&self.confirm);
        let with_warning = |text: &str| {
            let mut lines = self.page();
            lines.push(Line::warning(text));
            Response::Page(lines)
        };
        if let Some(name) = names.iter().find(|name| !arguments.get(name).exists()) {
            return with_warning(&format!("The call has no argument {name:?}."));
        }
        let permanent = Permanent::of(&self.confirm, names);
        match (typed, permanent) {
            (Some(Typed::Answer(Answer { save: true, .. })), Err(why)) => {
                with_warning(&format!("This cannot be saved. {why}"))
            }
            (Some(Typed::Answer(answer)), _) => Response::Answer(answer),
            (Some(Typed::ShowAll), _) => Response::Page(self.lines(page::indented)),
            (Some(Typed::Permanent(_)), Ok(lines)) => Response::Permanent(lines.to_string()),
            (Some(Typed::Permanent(_)), Err(why)) => Response::Permanent(format!("# {why}")),
            (None, _) => Response::Page(Line::plain(CHOICES)),
        }
    }
}
