//! The attempt's end of `ready.confine`: a socket in the state folder, which agents cannot see.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::net::UnixStream;
use tokio::sync::watch;

use super::Options;
use super::ready::Prepared;
use super::report::reporter::Reporter;
use super::sockets::Listener;
use crate::agents::Client;
use crate::isolation::confinement::Launch;
use crate::process::Handover;

const FOLDER: &str = "confine";
/// After a failed `accept`, as when descriptors run out.
const PAUSE: Duration = Duration::from_millis(100);

/// Opens the socket, and returns the command that leads to it. Without a socket, that command
/// fails and starts nothing.
pub(super) fn listen(options: &Options, reporter: &Reporter) -> (Option<Listener>, Vec<String>) {
    let folder = options.state_dir.join(FOLDER);
    let listener = Listener::open(&folder).inspect_err(|error| {
        reporter.notice(&format!(
            "`confine` will start no agent: cannot listen in {folder:?}: {error}"
        ));
    });
    let socket = listener.as_ref().map_or(&*folder, Listener::path);
    let [program, socket] = [&options.keeper.path(), socket].map(|path| path.display().to_string());
    (
        listener.ok(),
        vec![program, "confine".into(), socket, "--".into()],
    )
}

/// What each of the runner's agents needs. The attempt's end waits until every clone is dropped.
#[derive(Clone)]
pub(super) struct Agents {
    pub prepared: Arc<Prepared>,
    pub reporter: Arc<Reporter>,
    /// Last, so that the files of `prepared` are let go of before the end goes on.
    pub dismissed: watch::Receiver<bool>,
}

impl Agents {
    /// Returns only if there is no socket. The agents outlast this future.
    pub(super) async fn admit(self, listener: Option<Listener>) {
        let Some(listener) = listener else { return };
        loop {
            match listener.socket.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().run(stream))),
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    }

    async fn run(self, stream: UnixStream) {
        let dismissed = || async { drop(self.dismissed.clone().wait_for(|now| *now).await) };
        let accepted = tokio::select! {
            biased;
            () = dismissed() => return,
            accepted = Handover::accept(stream) => accepted,
        };
        // `confine` says that it was refused. A notice here would let an agent flood the log.
        let Ok((handover, request)) = accepted else {
            return;
        };
        let launch = Launch {
            client: Client::recognise(&request.program),
            program: &request.program,
            args: &request.args,
            env: &self.prepared.environment(request.env),
            workspace: request.workspace.as_ref(),
        };
        self.prepared.confiner.projects().forget();
        let status = match self.prepared.spawn(&launch) {
            Ok((spawn, cleanup)) => {
                let carrier = self.prepared.carry(&launch, &spawn.confinement, None);
                let status = handover.run(&spawn, dismissed).await;
                let notes = carrier.into_iter().flat_map(|mut it| it.finish());
                let notes = notes.chain(cleanup.finish());
                notes.for_each(|note| self.reporter.notice(&note));
                status
            }
            Err(why) => handover.refuse(why.to_string()).await,
        };
        self.reporter
            .note("agent_exit", json!({ "status": status }));
    }
}
