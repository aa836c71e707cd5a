//! `[defaults]`: what every server gets beside its own keys.

use super::scope::Scope;
use super::servers::pass_env;
use crate::config::file::DefaultKeys;
use crate::config::syntax::{Key, Problem};
use crate::config::{Config, Transport};

impl Scope {
    pub(super) fn apply_defaults(
        &self,
        keys: DefaultKeys,
        config: &mut Config,
    ) -> Result<(), Problem> {
        let key = Key::top("defaults");
        let variables = pass_env(keys.pass_env, &key.child("pass_env"))?;
        let ca_file = self.optional_path(keys.ca_file, &key.child("ca_file"))?;
        let read = self.paths(&keys.read, &key.child("read"))?;
        for server in &mut config.servers {
            match &mut server.transport {
                Transport::Stdio {
                    pass_env, ca_files, ..
                } => {
                    add(pass_env, &variables);
                    add(ca_files, ca_file.as_slice());
                    add(&mut server.read, &read);
                }
                Transport::Remote { ca_files, .. } => add(ca_files, ca_file.as_slice()),
                Transport::Messages(_) | Transport::Memory(_) => {}
            }
        }
        config.agent.ca_file = ca_file;
        Ok(())
    }
}

fn add<T: Clone + PartialEq>(own: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !own.contains(item) {
            own.push(item.clone());
        }
    }
}
