//! What the owner says to a question.

use serde::{Deserialize, Serialize};

use crate::attempt::Remember;
use crate::hosted;
use crate::scrub::Scrubber;

/// In bytes. The rest is cut off.
pub(crate) const LONGEST_REASON: usize = 2000;
const LONGEST_NAME: usize = 200;

/// An answer for [`Attempt::answer_with`](crate::Attempt::answer_with).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// Whether the call may run. The default is no.
    pub allow: bool,
    /// Which later questions it also settles.
    pub remember: Option<Remember>,
    /// With a no: text for the model.
    pub reason: Option<String>,
    /// Who answered, for the audit log.
    pub by: Option<String>,
    /// With [`Remember::Values`]: the arguments that the owner picked.
    #[serde(default)]
    pub(crate) names: Vec<String>,
    /// With a yes: the attempt file is to allow it from now on.
    #[serde(default)]
    pub(crate) save: bool,
}

impl Answer {
    /// A yes or a no, for this question alone.
    pub fn new(allow: bool) -> Self {
        Self {
            allow,
            ..Self::default()
        }
    }

    /// What an approver said, by its exit status and the last lines with these labels.
    pub(super) fn of_approver(allow: bool, stdout: &[u8]) -> Self {
        let stdout = String::from_utf8_lossy(stdout);
        let line = |label| stdout.lines().rev().find_map(|l| l.strip_prefix(label));
        Self {
            reason: line("reason:").map(String::from),
            by: line("by:").map(String::from),
            ..Self::new(allow)
        }
    }

    /// For the gate. `party` stands in the log if the answer names nobody.
    pub(super) fn given(&self, party: &str, scrubber: &Scrubber) -> hosted::Answer {
        // Scrubbed before it is cut, or the first half of a secret could stay.
        let tidy = |text: &Option<String>, longest| {
            let text = scrubber.text(text.as_deref()?.as_bytes());
            let text = text.trim();
            (!text.is_empty()).then(|| text[..text.floor_char_boundary(longest)].into())
        };
        let by = tidy(&self.by, LONGEST_NAME).unwrap_or_else(|| party.into());
        match self.allow {
            true => hosted::Answer::Yes { by },
            false => hosted::Answer::No {
                by,
                reason: tidy(&self.reason, LONGEST_REASON),
            },
        }
    }
}
