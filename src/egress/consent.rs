//! The owner's answers about one program's hosts. A yes or a no lasts for the attempt.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::ledger::{HostQuestion, Observer};
use super::refusal::Refusal;

/// A wildcard lets a program choose hosts without end.
const MOST_QUESTIONS: usize = 256;

/// Each holds `None` until it is answered. Its sender is dropped if no answer comes.
#[derive(Default)]
pub(super) struct Consent(Mutex<HashMap<HostQuestion, watch::Receiver<Option<bool>>>>);

impl Consent {
    /// All that wait for a host share one question. It stays open if they give up, since a program
    /// has less patience than a person needs, and will try again.
    pub(super) async fn ask(
        &self,
        owner: &dyn Observer,
        question: HostQuestion,
    ) -> Result<(), Refusal> {
        let mut answer = self.open(owner, &question)?;
        let answer = answer.wait_for(Option::is_some).await.map(|it| *it);
        let HostQuestion { secret, entry, .. } = question;
        match answer {
            Ok(Some(true)) => Ok(()),
            Ok(_) => Err(Refusal::Declined { secret }),
            Err(_) => Err(Refusal::Unanswered { secret, entry }),
        }
    }

    fn open(
        &self,
        owner: &dyn Observer,
        question: &HostQuestion,
    ) -> Result<watch::Receiver<Option<bool>>, Refusal> {
        let mut asked = self.0.lock();
        asked.retain(|_, answer| answer.has_changed().is_ok() || answer.borrow().is_some());
        if let Some(answer) = asked.get(question) {
            return Ok(answer.clone());
        }
        if asked.len() == MOST_QUESTIONS {
            return Err(Refusal::TooManyQuestions(MOST_QUESTIONS));
        }
        let (sender, answer) = watch::channel(None);
        let asking = owner.ask(question.clone());
        tokio::spawn(async move { sender.send_replace(asking.await) });
        asked.insert(question.clone(), answer.clone());
        Ok(answer)
    }
}
