//! What a person may type at a question.

use crate::attempt::approvals::LONGEST_REASON;
use crate::attempt::{Answer, Remember};

pub(crate) const CHOICES: &str = "\
y           allow this call
n [REASON]  refuse it (so does Enter), and tell the model why
s [NAME…]   allow it, and save that in the attempt file; with names, for those values
p [NAME…]   show the lines that s would save
v           view all of the arguments
To hold for the rest of the attempt, add a letter, as in yt or ns:
t   this tool                 r   this server's tools of the same risk
s   this server               a   everything
v   this tool with the values shown; or with some, as in: yv owner repo";

pub(super) const ABOUT_A_CALL: &str = "\
y allow · n [REASON] refuse · s allow, and save that in the attempt file
For this run: yv these values · yt this tool · yr its risk · ys this server
v view all arguments · p show what s would save · ? more";

pub(super) const ABOUT_THE_RUN: &str = "\
y allow for this run · n refuse · s allow, and save that in the attempt file
p show what s would save";

#[derive(Debug, PartialEq)]
pub(super) enum Typed {
    Answer(Answer),
    ShowAll,
    Permanent(Vec<String>),
}

/// `None` for what is not clear.
pub(super) fn read(line: &str) -> Option<Typed> {
    let line = line.trim();
    let (word, rest) = line.split_once([' ', '\t', ':', ',']).unwrap_or((line, ""));
    let (word, rest) = (word.to_ascii_lowercase(), rest.trim());
    let names = || {
        let names = rest.split([' ', ',']).filter(|name| !name.is_empty());
        names.map(String::from).collect()
    };
    let (allow, letters) = match word.as_str() {
        "v" if rest.is_empty() => return Some(Typed::ShowAll),
        "p" => return Some(Typed::Permanent(names())),
        "s" => {
            let remember = Some(if rest.is_empty() {
                Remember::Tool
            } else {
                Remember::Values
            });
            let answer = Answer {
                remember,
                names: names(),
                save: true,
                ..Answer::new(true)
            };
            return Some(Typed::Answer(answer));
        }
        "" | "no" => (false, ""),
        "yes" => (true, ""),
        _ => match word.strip_prefix('y') {
            Some(letters) => (true, letters),
            None => (false, word.strip_prefix('n')?),
        },
    };
    let mut answer = Answer::new(allow);
    if !letters.is_empty() {
        answer.remember = Some(scope(letters)?);
    } else if word.len() == 1
        && let Some(scope) = scope(&rest.to_ascii_lowercase())
    {
        answer.remember = Some(scope);
        return Some(Typed::Answer(answer));
    }
    match (allow, answer.remember) {
        _ if rest.is_empty() => {}
        (true, Some(Remember::Values)) => answer.names = names(),
        (true, _) => return None,
        (false, _) => {
            answer.reason = Some(rest[..rest.floor_char_boundary(LONGEST_REASON)].into());
        }
    }
    Some(Typed::Answer(answer))
}

fn scope(word: &str) -> Option<Remember> {
    Some(match word {
        "v" | "values" => Remember::Values,
        "t" | "tool" => Remember::Tool,
        "r" | "risk" => Remember::Risk,
        "s" | "server" => Remember::Server,
        "a" | "all" => Remember::All,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(line: &str) -> (bool, Option<Remember>, Option<String>) {
        match read(line) {
            Some(Typed::Answer(answer)) => (answer.allow, answer.remember, answer.reason),
            other => panic!("{line:?} is {other:?}"),
        }
    }

    #[test]
    fn only_a_clear_yes_allows() {
        assert_eq!(answer(" Y\r"), (true, None, None));
        assert_eq!(answer(""), (false, None, None));
        assert_eq!(answer("y tool"), (true, Some(Remember::Tool), None));
        assert_eq!(answer("ns"), (false, Some(Remember::Server), None));
        for unclear in ["?", "yy", "yeah", "a", "ÿ", "yes but not that", "yt repo"] {
            assert_eq!(read(unclear), None, "{unclear}");
        }
    }

    #[test]
    fn a_no_takes_a_reason_as_it_was_typed() {
        let reason = Some("all of It: wrong".to_owned());
        for word in ["n", "no,", "N:"] {
            let line = format!("{word} all of It: wrong");
            assert_eq!(answer(&line), (false, None, reason.clone()));
        }
        let remembered = (false, Some(Remember::Tool), reason);
        assert_eq!(answer("nt all of It: wrong"), remembered);
    }
}
