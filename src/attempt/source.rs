//! How a hosted server is reached: the program to start, the address to call, or our own code.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use super::Options;
use super::report::reporter::Reporter;
use super::{network, packages};
use crate::authority::Authority;
use crate::builtin;
use crate::config::{Config, Handout, SecretSource, Server, Template, Transport};
use crate::egress::Access;
use crate::host_env::HostEnv;
use crate::hosted::{Remote, Source};
use crate::isolation::confinement::Confiner;
use crate::isolation::environment;
use crate::process::{Io, Spawn, Value};
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::oauth::{Authorizer, Target};
use crate::vault::{Live, Values, Vault};

pub(super) struct Sources {
    pub config: Arc<Config>,
    pub options: Options,
    pub reporter: Arc<Reporter>,
    pub vault: Vault,
    pub authority: Arc<Authority>,
    /// From [`bound_variables`].
    pub bound_variables: BTreeMap<OsString, String>,
}

impl Sources {
    /// `values` are the server's own secrets.
    pub(super) fn of(
        &self,
        server: &Server,
        values: &Values,
        confiner: &Confiner,
        access: Option<&Access>,
    ) -> Source {
        let caller = &self.config.caller;
        match &server.transport {
            Transport::Stdio {
                command,
                args,
                env,
                pass_env,
                ..
            } => {
                let handout = Handout::new(&self.config, values, access.map(|it| &it.placeholders));
                let render = |template: &Template| handout.render(template);
                let mut spawn = Spawn {
                    program: command.into(),
                    args: args.iter().filter_map(render).map(Value::Secret).collect(),
                    env: environment::for_server(
                        pass_env,
                        confiner.server_path(server),
                        env.iter().map(|(name, value)| (name, render(value))),
                    ),
                    files: (args.iter().chain(env.iter().map(|(_, value)| value)))
                        .flat_map(Template::files)
                        .filter_map(|name| Some((name.to_owned(), handout.get(name)?)))
                        .collect(),
                    cwd: confiner.server_cwd(server),
                    user: confiner.server_user(server),
                    confinement: confiner.server(server),
                    io: Io::Piped,
                };
                self.withhold_bound(&mut spawn, server);
                let packages = access.and_then(|_| packages::of(server, &spawn, confiner));
                if let Some(access) = access {
                    network::confine(&mut spawn, server, access);
                }
                Source::Stdio(Box::new(spawn), packages.map(Box::new))
            }
            Transport::Remote {
                url,
                query,
                headers,
                ca_files,
            } => Source::Remote(Remote {
                url: url.clone(),
                query: query
                    .as_ref()
                    .and_then(|query| query.render(values))
                    .map(Live::new),
                startup_timeout: server.startup_timeout,
                call_timeout: server.call_timeout,
                headers: headers
                    .iter()
                    .filter_map(|(name, value)| {
                        Some((name.clone(), Live::new(value.render(values, caller)?)))
                    })
                    .collect(),
                secret_names: values.keys().cloned().collect(),
                bound_to: (server.secrets())
                    .filter_map(|name| self.config.secrets.get(name))
                    .filter(|spec| spec.is_bound())
                    .map(|spec| spec.hosts.clone())
                    .collect(),
                oauth: Target::new(server, values, &self.config)
                    .map(|target| Arc::new(Authorizer::new(target, &self.vault))),
                ca_files: ca_files.clone(),
            }),
            Transport::Messages(messages) => {
                let reporter = self.reporter.clone();
                let emit = move |event| reporter.relay(event);
                Source::InProcess(builtin::messages(
                    &self.options.state_dir,
                    messages,
                    self.authority.clone(),
                    emit,
                ))
            }
            Transport::Memory(memory) => {
                Source::InProcess(builtin::memory(&self.options.state_dir, memory))
            }
        }
    }

    /// Takes out each inherited variable that holds a bound secret, whichever program it is for.
    fn withhold_bound(&self, spawn: &mut Spawn, server: &Server) {
        spawn.env.retain(|(variable, value)| {
            let (Value::Plain(_), Some(name)) = (value, self.bound_variables.get(variable)) else {
                return true;
            };
            self.reporter.notice(&format!(
                "the server {} does not inherit {variable:?}, which holds the secret {name:?}: \
                 that is bound to its `hosts`. To give the server a placeholder, put \
                 {variable:?} = \"${{secret:{name}}}\" into its `env`",
                server.slug
            ));
            false
        });
    }
}

/// Our variables that hold a bound secret, or a part or an encoding of one, each with its name.
pub(super) fn bound_variables(
    config: &Config,
    fetched: &Values,
    env: &HostEnv,
) -> BTreeMap<OsString, String> {
    let mut found = BTreeMap::new();
    for (name, spec) in config.secrets.iter().filter(|(_, spec)| spec.is_bound()) {
        // A withheld server's secret is not fetched, but its variable is here all the same.
        let value = match &spec.source {
            SecretSource::Env(variable) => {
                let text = env.var(variable).map(OsStr::to_string_lossy);
                text.map(|text| Secret::new(text.trim().into()))
            }
            SecretSource::Value(value) => Some(value.clone()),
            _ => fetched.get(name).cloned(),
        };
        let Some(value) = value.filter(|value| !value.expose().is_empty()) else {
            continue;
        };
        let scrubber = Scrubber::default();
        let _ = scrubber.add(name, &value);
        for (variable, text) in &env.vars {
            let text = text.to_string_lossy();
            if text.trim() == value.expose() || scrubber.text(text.as_bytes()) != text {
                found.insert(variable.clone(), name.clone());
            }
        }
    }
    found
}
