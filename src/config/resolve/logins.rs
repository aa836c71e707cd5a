//! `logins`.

use super::scope::Scope;
use crate::config::file::RuleKeys;
use crate::config::login_keys::{LoginKeys, Logins};
use crate::config::syntax::{Key, Problem};
use crate::config::{Login, Rules, Service, host_and_port};

impl Scope {
    pub(super) fn logins(&mut self, table: Logins) -> Result<Vec<Login>, Problem> {
        let Logins {
            github,
            gitlab,
            npm,
            aws,
            postgres,
        } = table;
        let mut logins: Vec<Login> = Vec::new();
        for (service, keys) in Service::ALL
            .into_iter()
            .zip([github, gitlab, npm, aws, postgres])
        {
            let Some(keys) = keys else { continue };
            let key = Key::top("logins").child(service.name());
            if keys.secret.is_some() && logins.iter().any(|other| other.secret == keys.secret) {
                return key
                    .child("secret")
                    .refuse("another login has this secret; give each its own");
            }
            logins.push(self.login(service, keys, &key)?);
        }
        Ok(logins)
    }

    fn login(&mut self, service: Service, keys: LoginKeys, key: &Key) -> Result<Login, Problem> {
        let LoginKeys {
            allow,
            confirm,
            deny,
            default,
            secret,
            host,
            profile,
        } = keys;
        if let Some(name) = &secret {
            self.known_secret(name, &key.child("secret"))?;
        }
        if let Some(name) = &profile {
            let key = key.child("profile");
            if service != Service::Aws || secret.is_some() {
                return key.refuse("this is only for `aws` without a `secret`; remove it");
            }
            if name.is_empty() || name.contains(|c: char| c.is_control() || "[]".contains(c)) {
                return key.refuse("write the profile's name, as `aws --profile` takes it");
            }
        }
        if service == Service::Postgres && secret.is_some() && host.is_some() {
            return key
                .child("host")
                .refuse("the secret's URL names the host; remove this");
        }
        let host = host.as_deref().map(host_and_port).transpose();
        let wrong = "write one host, as in git.example.com or git.example.com:8443";
        let host = host.map_err(|_| key.child("host").problem(wrong))?;
        let has_rules = allow.is_some() || confirm.is_some() || deny.is_some() || default.is_some();
        if !has_rules {
            self.warn(
                key,
                "it has no rules, so the agent does not get it; add `allow` or `default`",
            );
        }
        let written = RuleKeys {
            allow,
            confirm,
            deny,
            default,
            ..RuleKeys::default()
        };
        let mut rules = self.rules(written, key)?;
        fold(&mut rules, service);
        Ok(Login {
            service,
            slug: format!("login:{}", service.name()),
            rules: has_rules.then_some(rules),
            secret,
            host,
            profile,
        })
    }
}

pub(super) fn fold(rules: &mut Rules, service: Service) {
    let lists = [&mut rules.allow, &mut rules.confirm, &mut rules.deny];
    for rule in lists.into_iter().flatten() {
        *rule = service.folded(rule);
    }
}
