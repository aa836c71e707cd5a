//! Which secrets of a draft are bound, and the `network` that follows for each server.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::routes::{self, ASK, Peek, Route, Routes, Why};
use super::secrets::Secrets;
use super::settings::{references, strings};

#[derive(Default)]
pub(super) struct Bindings {
    /// The secrets that a program gets. One that only mcp-valet holds needs no binding.
    secrets: BTreeMap<String, Result<Route, Why>>,
    servers: BTreeMap<String, Routes>,
}

impl Bindings {
    /// `lack` says why nothing can be bound here, if so. It is asked only when that matters.
    pub(super) fn new<'a>(
        servers: impl Iterator<Item = (&'a str, &'a Table)>,
        secrets: &Secrets,
        peek: Peek<'_>,
        lack: impl FnOnce() -> Option<Why>,
    ) -> Self {
        let (stdio, remote): (Vec<_>, Vec<_>) =
            servers.partition(|(_, keys)| keys.contains_key("command"));
        let mut all = Self::default();
        for (slug, keys) in stdio {
            let routes = routes::of_stdio(keys, peek);
            for (name, route) in &routes.secrets {
                all.add(slug, name, route.clone());
            }
            all.servers.insert(slug.to_owned(), routes);
        }
        for (slug, keys) in remote {
            for (name, route) in routes::of_remote(keys).secrets {
                if all.secrets.contains_key(&name) {
                    all.add(slug, &name, route);
                }
            }
        }
        let lack = all.secrets.values().any(Result::is_ok).then(lack).flatten();
        for (name, route) in all.secrets.iter_mut().filter(|(_, route)| route.is_ok()) {
            if let Some(lack) = &lack {
                *route = Err(lack.clone());
            } else if !secrets.0.iter().any(|wanted| wanted.name == *name) {
                *route = Err("the file has it already, without `hosts`".into());
            }
        }
        all
    }

    /// A secret that several servers use must suit them all.
    fn add(&mut self, slug: &str, name: &str, route: Result<Route, Why>) {
        let route = route.map_err(|why| format!("in the server {slug} {why}"));
        let merged = match (self.secrets.remove(name), route) {
            (None, route) => route,
            (Some(Err(why)), _) | (_, Err(why)) => Err(why),
            (Some(Ok(mut old)), Ok(new)) => {
                let fields = old.field.as_ref().zip(new.field.as_ref());
                if old.sign != new.sign || fields.is_some_and(|(old, new)| old != new) {
                    Err("its servers send it in different ways; give each a secret".into())
                } else {
                    old.hosts.extend(new.hosts);
                    old.hosts.sort_by_key(|host| (host == ASK, host.clone()));
                    old.hosts.dedup();
                    old.field = old.field.or(new.field);
                    Ok(old)
                }
            }
        };
        self.secrets.insert(name.to_owned(), merged);
    }

    pub(super) fn route(&self, name: &str) -> Option<&Route> {
        self.secrets.get(name)?.as_ref().ok()
    }

    pub(super) fn why_not(&self, name: &str) -> Option<&str> {
        Some(self.secrets.get(name)?.as_ref().err()?)
    }

    /// A sentence for each secret whose value a server gets.
    pub(super) fn unbound(&self) -> Vec<String> {
        let sentence = |name: &String| {
            let why = self.why_not(name)?;
            Some(format!("the secret {name} is not bound, since {why}"))
        };
        self.secrets.keys().filter_map(sentence).collect()
    }

    /// The keys to add to a secret's source.
    pub(super) fn secret_keys(&self, name: &str) -> Table {
        let mut keys = Table::new();
        if let Some(Route { hosts, field, sign }) = self.route(name) {
            let hosts = match &hosts[..] {
                [only] if only == ASK => Value::from(ASK),
                _ => Value::from(hosts.clone()),
            };
            keys.insert("hosts".into(), hosts);
            keys.extend(field.clone().map(|field| ("field".into(), field.into())));
            keys.extend(sign.clone().map(|sign| ("sign".into(), sign.into())));
        }
        keys
    }

    /// A server's keys, with what its bound secrets change in them.
    pub(super) fn server_keys(&self, slug: &str, drafted: &Table) -> Table {
        let is_bound = |name: &str| self.route(name).is_some();
        let mut keys = drafted.clone();
        let Some(routes) = self.servers.get(slug) else {
            return keys;
        };
        let bound = routes.secrets.iter().filter(|(name, _)| is_bound(name));
        let bound = bound.count();
        if bound == 0 {
            return keys;
        }
        let args = strings(drafted, "args");
        if args.into_iter().flat_map(references).all(is_bound) {
            keys.remove("secret_args");
        }
        let open = || ["*".to_owned()].into_iter().chain(routes.named.clone());
        let network = (routes.closed.clone()).filter(|_| bound == routes.secrets.len());
        let network = network.or_else(|| (!routes.named.is_empty()).then(|| open().collect()));
        keys.extend(network.map(|network| ("network".into(), network.into())));
        keys.extend((routes.ca_file.clone()).map(|path| ("ca_file".into(), path.into())));
        keys
    }
}
