//! A question as a person reads and answers it, the same in `approve` and over the agent's screen.

mod page;
mod permanent;
mod typed;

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

    /// Names the tool again, since long arguments push the top off the screen.
    pub(crate) fn prompt(&self) -> String {
        let Confirm { server, tool, .. } = &self.confirm;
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
        if let Some(name) = names.iter().find(|name| !arguments.get(name).exists()) {
            let mut lines = self.page();
            lines.push(Line::warning(&format!(
                "The call has no argument {name:?}."
            )));
            return Response::Page(lines);
        }
        match typed {
            Some(Typed::Answer(answer)) => Response::Answer(answer),
            Some(Typed::ShowAll) => Response::Page(self.lines(page::indented)),
            Some(Typed::Permanent(names)) => {
                Response::Permanent(permanent::lines(&self.confirm, &names))
            }
            None => Response::Page(Line::plain(CHOICES)),
        }
    }
}
