//! The confinement of a launcher that fetches a server's package before the server starts.

use std::path::PathBuf;

use super::code::Command;
use super::confinement::Confiner;
use super::layers;
use super::places::real;
use super::repository::Repository;
use super::terms::{Program, Role};
use crate::agents::Needs;
use crate::config::Server;
use crate::process::{Confinement, User};

pub(crate) struct Fetcher {
    pub confinement: Confinement,
    /// The folder for the packages. It goes with the repository's homes.
    pub store: PathBuf,
    pub user: Option<User>,
}

impl Confiner {
    /// The fetch has the whole network. So it has a home that neither the server nor the agent has
    /// written, and nothing that is revealed to them. `None` if no packages can be kept.
    pub(crate) fn fetcher(&self, server: &Server) -> Option<Fetcher> {
        self.with_program(server, |server| {
            let is_other_user = server.user.as_ref().is_some_and(User::is_other);
            // Without a mount, another user cannot reach into the state folder.
            if is_other_user && !self.terms.level.hides_files() {
                return None;
            }
            let uid = server.user.as_ref().map(|user| user.uid);
            let identity = format!("packages {uid:?} {}", server.identity);
            let repository = Repository::around(server.workspace);
            let homes = &self.terms.homes;
            let store = homes.of_program(repository.main_folder(), server.name, &identity);
            let drawn = layers::draw(
                &self.terms,
                &Program {
                    role: Role::TrustedServer,
                    identity: format!("fetcher {}", server.identity),
                    user: server.user.clone(),
                    command: Command {
                        cwd: None,
                        ..server.command
                    },
                    needs: Needs::default(),
                    reveal: &[],
                    ..*server
                },
            );
            Some(Fetcher {
                confinement: drawn.confinement,
                store: real(&store.ok()?),
                user: server.user.clone(),
            })
        })
    }
}
