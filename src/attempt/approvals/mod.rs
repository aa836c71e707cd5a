//! Puts questions to the owner, and remembers the answers that were meant to last.

mod answer;
mod client;
mod memory;
mod permanent;
mod saving;
pub(crate) mod socket;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, oneshot, watch};

use super::report::reporter::Reporter;
use super::{Confirm, Error, Event, Mode, Options};
use crate::config::Config;
use crate::hosted::{Answer as Outcome, Elicitor, Question};
use crate::isolation::environment::Env;
use crate::process::{Keeper, helper};
use crate::scrub::Scrubbed;
use crate::text::{json_line, one_line};
pub use answer::Answer;
pub(crate) use answer::LONGEST_REASON;
use memory::{Memory, Topic};
pub(crate) use permanent::Permanent;

/// How many approver processes, or connections to `approve`, there may be at once.
const AT_ONCE: usize = 16;
/// `EX_TEMPFAIL`, by which an approver leaves a question to the owner.
const PASS_ON: u8 = 75;

/// Who is asked, unless an approver answers. Always one party at a time, so that a refusal cannot
/// lose a race with someone else's yes.
enum Asker {
    Nobody,
    /// Running `check` is the owner's yes to starting a server that needs one.
    Check,
    /// Whoever reads the events.
    Runner,
    /// Every `mcp-valet approve` that is waiting.
    Terminals,
}

type Waiting = (Arc<Topic>, oneshot::Sender<Answer>);

pub(super) struct Approvals {
    approver: Option<Vec<String>>,
    may_pass_on: bool,
    about_servers: Asker,
    about_calls: Asker,
    /// What the audit log calls whoever reads the events.
    runner: &'static str,
    timeout: Duration,
    keeper: Keeper,
    state_dir: PathBuf,
    attempt_file: Option<PathBuf>,
    reporter: Arc<Reporter>,
    /// Known once the secrets are. Until then no agent runs.
    pub agent: OnceLock<AgentContext>,
    /// Under `stdio` it can ask, if nobody else is there.
    pub client: Arc<Elicitor>,
    early_env: Env,
    last_id: AtomicU64,
    with_runner: Mutex<HashMap<u64, Waiting>>,
    memory: watch::Sender<Memory>,
    turns: Semaphore,
}

pub(super) struct AgentContext {
    pub approver_env: Env,
    pub agent_confined: bool,
}

impl Approvals {
    pub(super) fn new(config: &Config, options: &Options, reporter: Arc<Reporter>) -> Self {
        let asker = |runner_answers| match runner_answers {
            _ if config.unattended => Asker::Nobody,
            true => Asker::Runner,
            false => Asker::Terminals,
        };
        let early_env = match config.approver {
            Some(_) => crate::isolation::environment::without_secrets(
                config,
                &Default::default(),
                &reporter.scrubber,
            ),
            None => Env::new(),
        };
        let (about_servers, about_calls, runner) = match &options.mode {
            Mode::Runner => (asker(true), asker(true), "runner"),
            Mode::Sidecar => (asker(false), asker(false), "runner"),
            Mode::Run(run) => (
                asker(run.has_terminal),
                asker(run.relays_terminal),
                "terminal",
            ),
            Mode::Check => (Asker::Check, asker(false), "runner"),
        };
        Self {
            approver: config.approver.clone(),
            may_pass_on: config.ask_on_terminal,
            about_servers,
            about_calls,
            runner,
            timeout: config.confirm_timeout,
            keeper: options.keeper.clone(),
            state_dir: options.state_dir.clone(),
            attempt_file: config.origin.path.clone(),
            reporter,
            agent: OnceLock::new(),
            client: Arc::default(),
            early_env,
            last_id: AtomicU64::new(0),
            with_runner: Mutex::default(),
            memory: watch::Sender::default(),
            turns: Semaphore::new(AT_ONCE),
        }
    }

    pub(super) async fn ask_about_server(&self, slug: &str, reason: &str) -> Outcome {
        let question = self.question(slug, reason);
        let topic = Topic::of(&question, None, false);
        self.ask(&self.about_servers, question, topic).await
    }

    /// Whether this server, or the agent, may reach `host` and send `secret` there. The caller
    /// remembers the answer.
    pub(super) async fn ask_about_host(
        &self,
        server: Option<&str>,
        secret: Option<&str>,
        host: &str,
    ) -> Outcome {
        let rule = match secret {
            Some(name) => format!("secrets.{name}.hosts: ask"),
            None => "agent.other_hosts: confirm".to_owned(),
        };
        let question = Confirm {
            tool: Some(format!("host:{host}")),
            host: Some(host.to_owned()),
            secret: secret.map(String::from),
            ..self.question(server.unwrap_or("agent"), &rule)
        };
        let topic = Topic::of(&question, None, false);
        self.ask(&self.about_calls, question, topic).await
    }

    pub(super) async fn ask_about_call(&self, question: Question) -> Outcome {
        // A runner in Rust may write the event out itself.
        let raw = |json: &str| RawValue::from_string(one_line(json)).ok();
        let Some(arguments) = raw(question.arguments.get()) else {
            return Outcome::NobodyToAsk;
        };
        let restricted = question.restricted.map(|restricted| {
            let values = restricted.values.into_iter();
            let values = values.map(|(name, value)| (name, value.as_deref().and_then(raw)));
            (values.collect(), restricted.digest)
        });
        let (restricted, objection) = restricted.unzip();
        let is_classed = question.is_classed;
        let question = Confirm {
            call: Some(question.call),
            tool: Some(question.tool),
            arguments: Some(arguments),
            risk: Some(question.risk.to_string()),
            restricted,
            ..self.question(&question.server, &question.rule)
        };
        let topic = Topic::of(&question, objection, is_classed);
        self.ask(&self.about_calls, question, topic).await
    }

    fn question(&self, server: &str, rule: &str) -> Confirm {
        Confirm {
            id: self.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            call: None,
            server: server.to_owned(),
            tool: None,
            arguments: None,
            rule: rule.to_owned(),
            risk: None,
            restricted: None,
            host: None,
            secret: None,
        }
    }

    async fn ask(&self, asker: &Asker, question: Confirm, topic: Topic) -> Outcome {
        let topic = Arc::new(topic);
        let scrubber = &self.reporter.scrubber;
        let question = scrubber.scrub(question);
        let recall = |memory: &Memory| Some(memory.recall(&topic)?.given("remembered", scrubber));
        let mut memory = self.memory.subscribe();
        let remembered = async {
            let found = memory.wait_for(|memory| recall(memory).is_some()).await;
            found.ok().and_then(|memory| recall(&memory))
        };
        if let Some(outcome) = recall(&self.memory.borrow()) {
            return outcome;
        }
        let asked = async {
            if let (Some(command), Asker::Runner | Asker::Terminals) = (&self.approver, asker)
                && let Some(answer) = self.ask_approver(command, &question).await
            {
                return answer.given("approver", scrubber);
            }
            let (answer, party) = match asker {
                Asker::Nobody => return Outcome::NobodyToAsk,
                Asker::Check => (Some(Answer::new(true)), "check"),
                Asker::Runner => (
                    self.ask_runner(question.clone(), topic.clone()).await,
                    self.runner,
                ),
                Asker::Terminals => match self.ask_terminals(&question, &topic).await {
                    Some(answer) => (Some(answer), "approve"),
                    None => {
                        let text = scrubber.scrub(client::text(&question));
                        (self.client.confirm(text).await.map(Answer::new), "client")
                    }
                },
            };
            if let Some(answer) = answer.as_ref().filter(|it| it.allow && it.save) {
                self.save(&question, &answer.names);
            }
            answer.map_or(Outcome::NobodyToAsk, |answer| answer.given(party, scrubber))
        };
        tokio::select! {
            biased;
            outcome = asked => outcome,
            Some(outcome) = remembered => outcome,
            () = tokio::time::sleep(self.timeout) => Outcome::TimedOut,
        }
    }

    async fn ask_runner(&self, question: Scrubbed<Confirm>, topic: Arc<Topic>) -> Option<Answer> {
        /// Takes the question back if it ends unanswered.
        struct Open<'a>(&'a Approvals, u64);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                if self.0.with_runner.lock().remove(&self.1).is_some() {
                    self.0.reporter.emit(Event::Withdrawn { id: self.1 });
                }
            }
        }
        if self.reporter.outbox.is_jammed() {
            return None;
        }
        let (reply, replied) = oneshot::channel();
        self.with_runner.lock().insert(question.id, (topic, reply));
        let _open = Open(self, question.id);
        self.reporter.outbox.push_question(question);
        Some(replied.await.unwrap_or_default())
    }

    /// The runner's answer to a `confirm` event.
    pub(super) fn answer(&self, id: u64, answer: Answer) -> Result<(), Error> {
        let (topic, reply) = self.with_runner.lock().remove(&id).ok_or_else(|| {
            let why = "it was never asked, is already answered, timed out or was cancelled";
            Error::new(
                "unknown_question",
                format!("question {id} is not open: {why}"),
            )
        })?;
        let _ = reply.send(answer.clone());
        self.remember(&topic, &answer);
        Ok(())
    }

    /// The yes holds whether or not it can be saved.
    fn save(&self, question: &Scrubbed<Confirm>, names: &[String]) {
        let change = match Permanent::of(question, names) {
            Ok(change) => change,
            Err(why) => {
                return self
                    .reporter
                    .notice(&format!("your yes was not saved. {why}"));
            }
        };
        let path = self
            .attempt_file
            .as_deref()
            .ok_or("it came over a pipe".to_owned());
        match path.and_then(|path| saving::save(&change, path, &self.state_dir)) {
            Ok(()) => {
                let fields = json!({"server": question.server, "tool": question.tool});
                self.reporter.note("saved", fields);
            }
            Err(why) => self.reporter.notice(&format!(
                "your yes was not saved in the attempt file: {why}. To do it by hand:\n{change}"
            )),
        }
    }

    fn remember(&self, topic: &Topic, answer: &Answer) {
        let keep = |memory: &mut Memory| memory.keep(topic, answer);
        if self.memory.send_if_modified(keep) {
            let (scope, allow) = (answer.remember, answer.allow);
            let fields =
                json!({"server": topic.server, "tool": topic.tool, "scope": scope, "allow": allow});
            self.reporter.note("remembered", fields);
        }
    }

    /// `None` if it passes the question on.
    async fn ask_approver(&self, words: &[String], question: &Scrubbed<Confirm>) -> Option<Answer> {
        let _turn = self.turns.acquire().await;
        let env = self
            .agent
            .get()
            .map_or(&self.early_env, |agent| &agent.approver_env);
        let input = json_line(question).unwrap_or_default();
        let ran = helper::run(&self.keeper, words, env.clone(), input.as_bytes(), None).await;
        let finished = match ran {
            Ok(finished) => finished,
            Err(why) => {
                let text = format!("the approver did not start, which means no: {why}");
                self.reporter.notice(&text);
                return Some(Answer::new(false));
            }
        };
        match finished.exit.shell_code() {
            0 => {}
            PASS_ON if self.may_pass_on => return None,
            // An approver that quietly says no is doing its job.
            1 if finished.stderr.bytes.is_empty() => {}
            _ => {
                let stderr = finished.stderr.quoted(&self.reporter.scrubber);
                self.reporter.notice(&format!(
                    "the approver ended with {}, which means no{stderr}",
                    finished.exit
                ));
            }
        }
        let allow = finished.exit.success();
        Some(Answer::of_approver(allow, &finished.stdout))
    }

    async fn ask_terminals(&self, question: &Scrubbed<Confirm>, topic: &Topic) -> Option<Answer> {
        let _turn = self.turns.acquire().await;
        let exposed = self.agent.get().is_some_and(|agent| !agent.agent_confined);
        let answer = socket::ask(&self.state_dir, question, exposed, &self.reporter).await?;
        self.remember(topic, &answer);
        Some(answer)
    }
}
