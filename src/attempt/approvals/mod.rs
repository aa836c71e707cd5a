//! Puts questions to the owner, and remembers the answers that were meant to last.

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

use super::environment::Env;
use super::reporter::Reporter;
use super::{Confirm, Driver, Error, Event, Options, Remember};
use crate::config::Config;
use crate::hosted::{Answer, Question};
use crate::process::{Keeper, helper};
use crate::secret::Scrubbed;
use crate::text::{json_line, one_line};

/// How many approver processes, or connections to `approve`, there may be at once.
const AT_ONCE: usize = 16;

/// Who is asked. Always one party, so that a refusal cannot lose a race with someone else's yes.
#[derive(Clone)]
enum Asker {
    Nobody,
    /// Running `check` is the owner's yes to starting a server that needs one.
    Check,
    Approver(Vec<String>),
    /// Whoever reads the events.
    Runner,
    /// Every `mcp-valet approve` that is waiting.
    Terminals,
}

/// What an answer can be remembered by.
#[derive(Clone)]
struct Topic {
    server: String,
    tool: Option<String>,
    risk: Option<String>,
}

type Key = (Remember, String, String);

impl Topic {
    fn of(question: &Confirm) -> Self {
        Self {
            server: question.server.clone(),
            tool: question.tool.clone(),
            risk: question.risk.clone(),
        }
    }

    fn key(&self, scope: Remember) -> Option<Key> {
        let (server, detail) = match scope {
            Remember::Tool => (self.server.as_str(), self.tool.as_deref()?),
            Remember::Risk => (self.server.as_str(), self.risk.as_deref()?),
            Remember::Server => (self.server.as_str(), ""),
            Remember::All => ("", ""),
        };
        Some((scope, server.to_owned(), detail.to_owned()))
    }

    /// The narrowest remembered answer that covers it.
    fn recall(&self, memory: &HashMap<Key, bool>) -> Option<bool> {
        [
            Remember::Tool,
            Remember::Risk,
            Remember::Server,
            Remember::All,
        ]
        .into_iter()
        .find_map(|scope| memory.get(&self.key(scope)?).copied())
    }
}

pub(super) struct Approvals {
    about_servers: Asker,
    about_calls: Asker,
    /// What the audit log calls whoever reads the events.
    runner: &'static str,
    timeout: Duration,
    keeper: Keeper,
    state_dir: PathBuf,
    reporter: Arc<Reporter>,
    /// Known once the secrets are. Until then no agent runs.
    pub agent: OnceLock<AgentContext>,
    early_env: Env,
    last_id: AtomicU64,
    with_runner: Mutex<HashMap<u64, (Topic, oneshot::Sender<bool>)>>,
    memory: watch::Sender<HashMap<Key, bool>>,
    turns: Semaphore,
}

pub(super) struct AgentContext {
    pub approver_env: Env,
    pub agent_confined: bool,
}

impl Approvals {
    pub(super) fn new(config: &Config, options: &Options, reporter: Arc<Reporter>) -> Self {
        let asker = |runner_answers| match &config.approver {
            _ if config.unattended => Asker::Nobody,
            Some(command) => Asker::Approver(command.clone()),
            None if runner_answers => Asker::Runner,
            None => Asker::Terminals,
        };
        let early_env = match config.approver {
            Some(_) => {
                super::environment::without_secrets(config, &Default::default(), &reporter.scrubber)
            }
            None => Env::new(),
        };
        Self {
            about_servers: match options.driver {
                Driver::Check => Asker::Check,
                driver => asker(driver == Driver::Runner || options.has_terminal),
            },
            about_calls: asker(options.driver == Driver::Runner),
            runner: if options.has_terminal {
                "terminal"
            } else {
                "runner"
            },
            timeout: config.confirm_timeout,
            keeper: options.keeper.clone(),
            state_dir: options.state_dir.clone(),
            reporter,
            agent: OnceLock::new(),
            early_env,
            last_id: AtomicU64::new(0),
            with_runner: Mutex::default(),
            memory: watch::Sender::default(),
            turns: Semaphore::new(AT_ONCE),
        }
    }

    pub(super) async fn ask_about_server(&self, slug: &str, reason: &str) -> Answer {
        let question = Confirm {
            id: self.next_id(),
            call: None,
            server: slug.to_owned(),
            tool: None,
            arguments: None,
            rule: reason.to_owned(),
            risk: None,
        };
        self.ask(&self.about_servers, question).await
    }

    pub(super) async fn ask_about_call(&self, question: Question) -> Answer {
        // A runner in Rust may write the event out itself.
        let Ok(arguments) = RawValue::from_string(one_line(question.arguments.get())) else {
            return Answer::NobodyToAsk;
        };
        let question = Confirm {
            id: self.next_id(),
            call: Some(question.call),
            server: question.server,
            tool: Some(question.tool),
            arguments: Some(arguments),
            rule: question.rule.to_string(),
            risk: Some(question.risk.to_string()),
        };
        self.ask(&self.about_calls, question).await
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    async fn ask(&self, asker: &Asker, question: Confirm) -> Answer {
        let topic = Topic::of(&question);
        let question = self.reporter.scrubber.scrub(question);
        let mut memory = self.memory.subscribe();
        let remembered = async {
            let found = memory
                .wait_for(|memory| topic.recall(memory).is_some())
                .await;
            found.is_ok_and(|memory| topic.recall(&memory) == Some(true))
        };
        if let Some(allow) = topic.recall(&self.memory.borrow()) {
            return answer(allow, "remembered");
        }
        let asked = async {
            match asker {
                Asker::Nobody => Answer::NobodyToAsk,
                Asker::Check => answer(true, "check"),
                Asker::Approver(command) => self.ask_approver(command, &question).await,
                Asker::Runner => self.ask_runner(question, topic.clone()).await,
                Asker::Terminals => self.ask_terminals(&question, &topic).await,
            }
        };
        tokio::select! {
            biased;
            answer = asked => answer,
            allow = remembered => answer(allow, "remembered"),
            () = tokio::time::sleep(self.timeout) => Answer::TimedOut,
        }
    }

    async fn ask_runner(&self, question: Scrubbed<Confirm>, topic: Topic) -> Answer {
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
            return Answer::NobodyToAsk;
        }
        let (reply, replied) = oneshot::channel();
        self.with_runner.lock().insert(question.id, (topic, reply));
        let _open = Open(self, question.id);
        self.reporter.outbox.push(question.map(Event::Confirm));
        answer(replied.await.unwrap_or(false), self.runner)
    }

    /// The runner's answer to a `confirm` event.
    pub(super) fn answer(
        &self,
        id: u64,
        allow: bool,
        remember: Option<Remember>,
    ) -> Result<(), Error> {
        let (topic, reply) = self.with_runner.lock().remove(&id).ok_or_else(|| {
            let why = "it was never asked, is already answered, timed out or was cancelled";
            Error::new(
                "unknown_question",
                format!("question {id} is not open: {why}"),
            )
        })?;
        let _ = reply.send(allow);
        self.remember(&topic, allow, remember);
        Ok(())
    }

    fn remember(&self, topic: &Topic, allow: bool, scope: Option<Remember>) {
        if let Some(key) = scope.and_then(|scope| topic.key(scope)) {
            let fields =
                json!({"server": topic.server, "tool": topic.tool, "scope": scope, "allow": allow});
            self.reporter.note("remembered", fields);
            self.memory.send_modify(|memory| {
                memory.insert(key, allow);
            });
        }
    }

    async fn ask_approver(&self, words: &[String], question: &Scrubbed<Confirm>) -> Answer {
        let _turn = self.turns.acquire().await;
        let env = self
            .agent
            .get()
            .map_or(&self.early_env, |agent| &agent.approver_env);
        let input = json_line(question).unwrap_or_default();
        match helper::run(&self.keeper, words, env.clone(), input.as_bytes(), None).await {
            Ok(finished) if finished.exit.success() => return answer(true, "approver"),
            // An approver that quietly says no is doing its job.
            Ok(finished) if finished.exit.shell_code() == 1 && finished.stderr.bytes.is_empty() => {
            }
            Ok(finished) => {
                let stderr = finished.stderr.quoted(&self.reporter.scrubber);
                self.reporter.notice(&format!(
                    "the approver ended with {}, which means no{stderr}",
                    finished.exit
                ));
            }
            Err(why) => self.reporter.notice(&format!(
                "the approver did not start, which means no: {why}"
            )),
        }
        answer(false, "approver")
    }

    async fn ask_terminals(&self, question: &Scrubbed<Confirm>, topic: &Topic) -> Answer {
        let _turn = self.turns.acquire().await;
        let exposed = self.agent.get().is_some_and(|agent| !agent.agent_confined);
        match socket::ask(&self.state_dir, question, exposed, &self.reporter).await {
            Some(reply) => {
                self.remember(topic, reply.allow, reply.remember);
                answer(reply.allow, "approve")
            }
            None => Answer::NobodyToAsk,
        }
    }
}

fn answer(allow: bool, by: &'static str) -> Answer {
    if allow {
        Answer::Yes { by }
    } else {
        Answer::No { by }
    }
}
