//! `run`: a whole attempt around one agent.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::pin::pin;

use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::agents::{Client, Setup};
use crate::attempt::{Attempt, Confirm, Event, Mode, Options, Prepared, RunMode};
use crate::audit::Ending;
use crate::cli::args::{ConfigArg, StateArg};
use crate::cli::output::network;
use crate::cli::output::notices::Notices;
use crate::cli::output::terminal::Terminal;
use crate::cli::runtime::{Signals, block_on, status_of};
use crate::cli::{Failure, changes};
use crate::config::Config;
use crate::import::gained;
use crate::isolation::confinement::Launch;
use crate::isolation::project::{self, Visit};
use crate::process::{
    self, AGENT_GRACE as GRACE, Access, Child, Exit, Keeper, Signal, Spawn, Value,
};
use crate::terminal::relay::{News, Relay, Tty};
use crate::trust::tamper;

/// The status of every failure that is ours and not the agent's, as with `env` and `timeout`.
pub(in crate::cli) const OWN_FAILURE: u8 = 125;

/// How many refusals are shown over the agent's screen. The rest wait for its end.
const MOST_BANNERS: usize = 32;

const EXAMPLES: &str = "\
Examples:
  mcp-valet run -- claude -p \"triage the open issues\"
  mcp-valet run --profile review -- codex
  mcp-valet run --client claude -- ./my-claude-wrapper
  mcp-valet run -- mcp-valet call github get_me

Exit status: the agent's; 125 if mcp-valet itself fails; 126 and 127 as in a shell.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    state: StateArg,
    /// Which agent CLI the program is, if its name does not say
    #[arg(long, value_name = "NAME")]
    client: Option<Client>,
    /// Show the agent this path, read-only, as agent.read does
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the agent read and write this path, as agent.reveal does
    #[arg(long, value_name = "PATH")]
    reveal: Vec<PathBuf>,
    /// The agent's program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let status = (|| {
        let (mut config, state_dir) = (args.config.load_sparing_stdin()?, args.state.dir()?);
        changes::ask_if_new(&config, &state_dir)?;
        config.agent.read.extend(existing(&args.read)?);
        config.agent.reveal.extend(existing(&args.reveal)?);
        block_on(around(config, &state_dir, args.client, &args.command))
    })();
    match status.map_err(|failure| failure.with_status(OWN_FAILURE))? {
        0 => Ok(()),
        status => Err(Failure::silent(status)),
    }
}

fn existing(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let absolute = |path: &PathBuf| {
        let found = path.metadata().and_then(|_| std::path::absolute(path));
        found.map_err(|error| Failure::usage(format!("cannot show {path:?} to the agent: {error}")))
    };
    paths.iter().map(absolute).collect()
}

/// Runs `command` as the agent of an attempt, and returns the status to end with.
pub(in crate::cli) async fn around(
    config: Config,
    state_dir: &Path,
    client: Option<Client>,
    command: &[OsString],
) -> Result<u8, Failure> {
    let mut run = Run {
        config: &config,
        state_dir,
        signals: Signals::catch()?,
        terminal: Terminal::open(),
        tty: (config.ask_on_terminal && !config.unattended)
            .then(Tty::open)
            .flatten(),
        notices: Notices::default(),
        watch: None,
        visits: Vec::new(),
    };
    if let Some(signal) = run.accept_changes().await? {
        return Ok(status_of(signal));
    }
    let mut options =
        Options::with_keeper(Keeper::current(), state_dir.to_owned()).log(run.notices.log());
    let client = client.or_else(|| Client::recognise(command.first()?));
    let gained = client.map(|client| gained::gained(&config, client, state_dir));
    let gained = gained
        .into_iter()
        .flatten()
        .map(|(name, file)| format!("{name} (in {file})"));
    if let names @ [_, ..] = &Vec::from_iter(gained)[..] {
        run.notices.log()(&format!(
            "the agent does not get these servers, which the attempt file lacks: {}. `mcp-valet init --add` adds them",
            names.join(", ")
        ));
    }
    options.mode = Mode::Run(RunMode {
        program: command.first().map(|it| it.to_string_lossy().into()),
        client_features: client.map(Client::features),
        has_terminal: run.terminal.is_some(),
        relays_terminal: run.tty.is_some(),
    });
    let attempt = Attempt::start(config.clone(), options);
    let (status, reason) = match run.until_ready(&attempt).await {
        Ok(None) => (
            run.agent(&attempt, client, command).await,
            Ending::AgentExited,
        ),
        Ok(Some(signal)) => (Ok(status_of(signal)), Ending::Signal),
        Err(failure) => (Err(failure), Ending::Failed),
    };
    attempt
        .stop_because(if status.is_ok() {
            reason
        } else {
            Ending::Failed
        })
        .await;
    // Only now, since a server may still have been writing on the agent's behalf.
    let left: Vec<_> = run.visits.into_iter().flat_map(Visit::end).collect();
    project::left_to_run(&left).inspect(|note| run.notices.log()(note));
    let changed = run.watch.map(tamper::Watch::end).unwrap_or_default();
    if !changed.is_empty() {
        let how = changes::how_to_accept(&config, state_dir);
        run.notices.log()(&format!("{}.\n{how}", changes::describe(&changed)));
    }
    run.notices.flush();
    status
}

struct Run<'a> {
    config: &'a Config,
    state_dir: &'a Path,
    signals: Signals,
    terminal: Option<Terminal>,
    /// Where calls are asked about, until the agent starts and a relay takes it.
    tty: Option<Tty>,
    notices: Notices,
    watch: Option<tamper::Watch>,
    visits: Vec<Visit>,
}

impl Run<'_> {
    /// `Some` if a signal came first.
    async fn accept_changes(&mut self) -> Result<Option<Signal>, Failure> {
        let changed = changes::find(self.config, self.state_dir)?;
        if changed.is_empty() {
            return Ok(None);
        }
        let what = changes::describe(&changed);
        let how = changes::how_to_accept(self.config, self.state_dir);
        let Some(terminal) = &self.terminal else {
            return Err(Failure::failed(format!("{what}.\n{how}")));
        };
        let shown = changes::show(self.config, self.state_dir, &changed);
        let question =
            format!("{what}.{shown}\nHave you reviewed the change, and do you accept it?");
        tokio::select! {
            signal = self.signals.next() => return Ok(Some(signal)),
            accepted = terminal.confirm(&question) => if !accepted {
                return Err(Failure::failed(format!("the change was not accepted.\n{how}")));
            }
        }
        changes::accept(self.config, self.state_dir)?;
        Ok(None)
    }

    /// `Some` if a signal came first.
    async fn until_ready(&mut self, attempt: &Attempt) -> Result<Option<Signal>, Failure> {
        let mut questions = VecDeque::<Confirm>::new();
        let mut progress = pin!(self.notices.show_progress(|| attempt.awaited()));
        loop {
            let shown = questions.pop_front();
            let mut asking = pin!(async {
                let (Some(question), Some(terminal)) = (&shown, &self.terminal) else {
                    return std::future::pending().await;
                };
                self.notices.flush();
                let text = format!(
                    "{}: {}\nLet the agent use this server?",
                    question.server, question.rule
                );
                // If it timed out meanwhile, the answer is already no.
                let _ = attempt.answer(question.id, terminal.confirm(&text).await, None);
            });
            while shown.is_some() || questions.is_empty() {
                tokio::select! {
                    biased;
                    signal = self.signals.next() => return Ok(Some(signal)),
                    event = attempt.next_event() => match event {
                        Some(Event::Ready(_)) => return Ok(None),
                        Some(Event::Error(error)) if error.fatal => return Err(Failure::failed(error)),
                        Some(Event::Confirm(question)) => questions.push_back(question),
                        Some(Event::Withdrawn { id }) if shown.as_ref().is_some_and(|shown| shown.id == id) => {
                            self.terminal.iter().for_each(|terminal| terminal.say("\n"));
                            break;
                        }
                        Some(Event::Withdrawn { id }) => questions.retain(|question| question.id != id),
                        Some(_) => {}
                        None => return Err(Failure::failed("the attempt ended before it was ready")),
                    },
                    () = &mut asking => break,
                    never = &mut progress => match never {},
                }
            }
        }
    }

    async fn agent(
        &mut self,
        attempt: &Attempt,
        client: Option<Client>,
        command: &[OsString],
    ) -> Result<u8, Failure> {
        let prepared = attempt
            .prepared()
            .ok_or_else(|| Failure::failed("the attempt ended early"))?;
        let (program, args) = command
            .split_first()
            .ok_or_else(|| Failure::usage("name the agent's program after --"))?;
        let warn = self.notices.log();
        let start = Launch {
            client,
            program,
            args,
            env: &prepared.env,
            workspace: &prepared.workspace,
        };
        let (mut spawn, cleanup) = prepared.spawn(&start).map_err(Failure::failed)?;
        let setup = Setup {
            confinement: Some(&spawn.confinement),
            ..prepared.setup()
        };
        // It may own files that the agent reads, so it lives until the agent ends.
        let launch = client
            .map(|client| client.launch(&setup, args))
            .transpose()
            .map_err(Failure::failed)?;
        if let Some(launch) = &launch {
            launch.warnings.iter().for_each(|warning| warn(warning));
            spawn.args = Value::plain_args(&launch.args);
            let stays = |name: &OsString| launch.env.iter().all(|(set, _)| set != name);
            spawn.env.retain(|(name, _)| stays(name));
            spawn.confinement.variables.retain(|(name, _)| stays(name));
            spawn.env.extend(Value::plain_env(launch.env.clone()));
        }
        self.watch = match tamper::Watch::begin(self.config, self.state_dir, &prepared.confiner) {
            Ok(watch) => Some(watch),
            Err(error) => {
                warn(&changes::unwatched(self.config, self.state_dir, &error)?);
                None
            }
        };

        let scratch = launch.as_ref().map(|launch| &*launch.folder);
        let carrier = prepared.carry(&start, &spawn.confinement, scratch);
        self.visits = prepared
            .confiner
            .projects()
            .visits(&spawn.confinement.policy);
        let mut relay = self.relay(&prepared, &mut spawn)?;

        // An agent with the terminal on both sides may draw on all of it. Notices then wait for
        // its end; the audit log has the starts and calls meanwhile.
        let may_draw = relay.is_some() || io::stdin().is_terminal() && io::stdout().is_terminal();
        if may_draw && io::stderr().is_terminal() {
            self.notices.hold();
        } else {
            self.notices.flush();
        }
        let pty = relay.as_ref().map(Relay::agents_end);
        let status = match process::spawn_on(&Keeper::current(), &spawn, pty).await {
            Ok(mut child) => {
                let exit = self.until_exit(&mut child, attempt, &mut relay).await;
                child.failure.map_or(exit.shell_code(), |why| {
                    self.notices.error(&format!("the agent was ended: {why}"));
                    OWN_FAILURE
                })
            }
            Err(error) => {
                self.notices.error(&error.to_string());
                error.shell_code()
            }
        };
        let notes = carrier.into_iter().flat_map(|mut it| it.finish());
        let notes = notes.chain(cleanup.finish());
        notes.for_each(|note| warn(&note));
        attempt.note("agent_exit", &json!({"status": status}));
        Ok(status)
    }

    fn relay(&mut self, prepared: &Prepared, spawn: &mut Spawn) -> Result<Option<Relay>, Failure> {
        let Some(tty) = self.tty.take() else {
            return Ok(None);
        };
        // By its name, the agent could draw over a question or take its keys.
        if spawn.confinement.level.hides_files() {
            spawn.confinement.policy.set(&tty.path, Access::Hidden);
        }
        let relay = Relay::new(tty, !prepared.confiner.agent_confined());
        relay.map(Some).map_err(|error| {
            Failure::failed(format!(
                "cannot give the agent a terminal of its own: {error}; set ask_on_terminal = false"
            ))
        })
    }

    /// Ctrl-C is the agent's to interpret, but SIGTERM and SIGHUP end the attempt.
    async fn until_exit(
        &mut self,
        child: &mut Child,
        attempt: &Attempt,
        relay: &mut Option<Relay>,
    ) -> Exit {
        let mut deadline = None;
        let mut announced = HashSet::new();
        let pass_on = |child: &Child, signal, deadline: &mut Option<Instant>| {
            child.signal(signal);
            if matches!(signal, Signal::SIGTERM | Signal::SIGHUP) {
                deadline.get_or_insert(Instant::now() + GRACE);
            }
        };
        relay.iter_mut().for_each(Relay::resume);
        loop {
            tokio::select! {
                exit = child.exit_or_stop() => {
                    // A terminal that takes no output must not keep a signal from ending us.
                    tokio::select! {
                        () = async { if let Some(relay) = relay { relay.release(exit.is_some()).await } } => {}
                        signal = self.signals.next() => pass_on(child, signal, &mut deadline),
                        () = sleep(GRACE), if deadline.is_some() => {}
                    }
                    match exit {
                        Some(_) => return child.wait().await,
                        None => child.suspend(|| relay.iter_mut().for_each(Relay::resume)),
                    }
                }
                signal = self.signals.next() => pass_on(child, signal, &mut deadline),
                Some(news) = async { Some(relay.as_mut()?.next().await) } => match news {
                    // If it timed out meanwhile, the answer is already no.
                    News::Answered(id, answer) => drop(attempt.answer_with(id, answer)),
                    News::Permanent(lines) => self.notices.log()(&format!("to allow that call for good:\n{lines}")),
                    News::HungUp => pass_on(child, Signal::SIGHUP, &mut deadline),
                },
                () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => {
                    child.kill();
                    deadline = Some(Instant::now() + GRACE);
                }
                Some(event) = attempt.next_event() => match (event, relay.as_mut()) {
                    (Event::Confirm(question), Some(relay)) => relay.ask(question),
                    (Event::Withdrawn { id }, Some(relay)) => relay.withdraw(id),
                    (Event::Network(used), relay) if used.decision == "deny" && self.notices.is_held() => {
                        let refusal = network::refusal(&used);
                        if announced.len() < MOST_BANNERS && announced.insert(refusal.clone()) {
                            match relay {
                                Some(relay) => relay.announce(&refusal),
                                None => self.notices.announce(&refusal),
                            }
                        }
                    }
                    // Nobody else reads them under `run`.
                    _ => {}
                },
            }
        }
    }
}
