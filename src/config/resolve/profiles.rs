//! Profiles: rules and restrictions, by slug, that only narrow.

use std::collections::{BTreeMap, HashSet};

use super::logins::fold;
use super::scope::Scope;
use crate::config::file::RuleKeys;
use crate::config::syntax::{Key, Problem, Table, suggest};
use crate::config::{Decision, Login, Profile, Server};

impl Scope {
    pub(super) fn profiles(
        &mut self,
        profiles: Table<Table<RuleKeys>>,
        servers: &[Server],
        first_party: &[Server],
        logins: &[Login],
    ) -> Result<BTreeMap<String, BTreeMap<String, Profile>>, Problem> {
        let slugs: HashSet<&str> = servers.iter().map(|server| server.slug.as_str()).collect();
        let mut all = BTreeMap::new();
        for (name, by_slug) in profiles.0 {
            let mut profile = BTreeMap::new();
            for (slug, mut keys) in by_slug.0 {
                let key = Key::top("profiles").child(&name).child(&slug);
                let login = logins.iter().find(|login| login.slug == slug);
                if login.is_some() && !keys.restrict.is_empty() {
                    return key.child("restrict").refuse("a login has rules about its requests' names, and no restrictions; remove this");
                }
                // A runner's profiles outlive any one attempt's registry.
                if !self.registry && login.is_none() && !slugs.contains(slug.as_str()) {
                    let fix = suggest(&slug, servers.iter().map(|server| server.slug.as_str()));
                    self.warn(
                        &key,
                        format!("there is no such server under `servers`; {fix}"),
                    );
                }
                let restrict = self.restrictions(std::mem::take(&mut keys.restrict), &key)?;
                if !restrict.is_empty() && first_party.iter().any(|server| server.slug == slug) {
                    return key.child("restrict").refuse(
                        "a profile does not apply to a first-party server, so this would restrict nothing; remove it",
                    );
                }
                // Restrictions alone leave the server's own rules as they are.
                let lists = [&keys.allow, &keys.confirm, &keys.deny];
                if !restrict.is_empty() && lists.iter().all(|list| list.is_none()) {
                    keys.default.get_or_insert(Decision::Allow);
                }
                let mut rules = self.rules(keys, &key)?;
                if let Some(login) = login {
                    fold(&mut rules, login.service);
                }
                profile.insert(slug, Profile { rules, restrict });
            }
            all.insert(name, profile);
        }
        Ok(all)
    }
}
