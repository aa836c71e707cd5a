//! Checks `restrict` blocks, and the names in `audit_arguments`.

use std::path::PathBuf;

use super::scope::Scope;
use super::values;
use crate::config::restrict_keys::{Literal, Otherwise, RestrictKeys, Strings, TestKeys, Wanted};
use crate::config::syntax::{Key, Problem};
use crate::config::{
    Condition, Decimal, Decision, Restriction, Scalar, Target, Test, UrlHost, UrlPorts,
};
use crate::files::follow_links;

impl Scope {
    /// `key` is that of the server, row or profile that holds the blocks.
    pub(super) fn restrictions(
        &mut self,
        blocks: Vec<RestrictKeys>,
        key: &Key,
    ) -> Result<Vec<Restriction>, Problem> {
        let blocks = blocks.into_iter().enumerate();
        blocks
            .map(|(index, keys)| self.restriction(keys, &key.child("restrict").item(index)))
            .collect()
    }

    fn restriction(&mut self, keys: RestrictKeys, key: &Key) -> Result<Restriction, Problem> {
        let tools = each(keys.tools, &key.child("tools"), |tool, key| {
            // What matches no tool would restrict nothing.
            match Target::of(&tool) {
                Target::Resource(_) | Target::Prompt(_) => key.refuse(
                    "only tools can be restricted; put this in `allow`, `confirm` or `deny`",
                ),
                Target::Name if tool.contains([',', '|', '{', '(']) => key.refuse(
                    "expected one tool's name or pattern; list each apart, and put arguments in `args`",
                ),
                _ => self.rule(&tool, || key.clone()).map(|()| tool),
            }
        })?;
        if keys.args.0.is_empty() && keys.max_calls.is_none() {
            return key.refuse("this restricts nothing; add `args` or `max_calls`");
        }
        let args = keys.args.0.into_iter().map(|(name, wanted)| {
            let key = key.child("args").child(&name);
            argument_name(&name, &key)?;
            let (optional, test) = match wanted {
                Wanted::One(value) => (false, Test::OneOf(vec![scalar(value, &key)?])),
                Wanted::Any(values) => (false, Test::OneOf(each(values, &key, scalar)?)),
                Wanted::Test(keys) => (keys.optional == Some(true), self.test(*keys, &key)?),
            };
            Ok(Condition {
                name,
                optional: optional && !matches!(test, Test::Absent),
                test,
            })
        });
        Ok(Restriction {
            tools,
            args: args.collect::<Result<_, Problem>>()?,
            max_calls: keys.max_calls,
            otherwise: match keys.otherwise {
                Some(Otherwise::Confirm) => Decision::Confirm,
                Some(Otherwise::Deny) | None => Decision::Deny,
            },
        })
    }

    fn test(&self, keys: TestKeys, key: &Key) -> Result<Test, Problem> {
        let (min, max) = (
            bound(keys.min, &key.child("min"))?,
            bound(keys.max, &key.child("max"))?,
        );
        if min.as_ref().zip(max.as_ref()).is_some_and(|(a, b)| a > b) {
            return key.refuse("`min` is above `max`, so no number could pass; swap them");
        }
        let is_range = min.is_some() || max.is_some();
        match (keys.pattern, keys.host, keys.under, keys.absent, is_range) {
            (Some(Strings(list)), None, None, None, false) => {
                let pattern = |text: String, key: &Key| no_reference(&text, key).map(|()| text);
                each(list, &key.child("pattern"), pattern).map(Test::Pattern)
            }
            (None, Some(Strings(list)), None, None, false) => {
                each(list, &key.child("host"), |text, key| host(&text, key)).map(Test::Host)
            }
            (None, None, Some(Strings(list)), None, false) => {
                let folder = |text: String, key: &Key| self.restricted_folder(&text, key);
                each(list, &key.child("under"), folder).map(Test::Under)
            }
            (None, None, None, Some(true), false) => Ok(Test::Absent),
            (None, None, None, None, true) => Ok(Test::Range { min, max }),
            _ => key.refuse(
                "give exactly one of `pattern`, `min` and `max`, `host`, `under` and absent = true; \
                 for a second test, add a block",
            ),
        }
    }

    fn restricted_folder(&self, text: &str, key: &Key) -> Result<PathBuf, Problem> {
        let real = |path: PathBuf| {
            follow_links(&path)
                .map_err(|error| key.problem(format!("this path cannot be resolved: {error}")))
        };
        let rest = text.strip_prefix("${workspace}");
        let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('/')) else {
            return real(values::path(text, &self.base, key)?);
        };
        let workspace = std::env::current_dir()
            .map_err(|error| key.problem(format!("the current folder cannot be read: {error}")))?;
        let folder = real(values::path(&format!(".{rest}"), &workspace, key)?)?;
        // An earlier run's agent may have put the link there.
        if !folder.starts_with(real(workspace)?) {
            return key.refuse(
                "a link or `..` leads this out of the workspace; if that is meant, write the real path",
            );
        }
        Ok(folder)
    }
}

/// `key` is that of the server or row that holds the list.
pub(super) fn audit_arguments(names: Vec<String>, key: &Key) -> Result<Vec<String>, Problem> {
    for (index, name) in names.iter().enumerate() {
        let key = key.child("audit_arguments").item(index);
        argument_name(name, &key)?;
    }
    Ok(names)
}

fn argument_name(name: &str, key: &Key) -> Result<(), Problem> {
    let unfit = |step: &str| step.is_empty() || step.trim() != step || step.contains(['*', '\0']);
    if name.split('.').any(unfit) {
        return key.refuse(
            "expected an argument's name, or names joined by dots, with no wildcard or space around it",
        );
    }
    Ok(())
}

fn each<T, U>(
    list: Vec<T>,
    key: &Key,
    mut resolve: impl FnMut(T, &Key) -> Result<U, Problem>,
) -> Result<Vec<U>, Problem> {
    if list.is_empty() {
        return key.refuse("the list is empty; fill it in");
    }
    let items = list.into_iter().enumerate();
    items
        .map(|(index, item)| resolve(item, &key.item(index)))
        .collect()
}

fn scalar(value: Literal, key: &Key) -> Result<Scalar, Problem> {
    if let Scalar::Text(text) = &value.0 {
        no_reference(text, key)?;
    }
    Ok(value.0)
}

fn no_reference(text: &str, key: &Key) -> Result<(), Problem> {
    let references = ["${secret:", "${secret_file:", "${caller:", "${workspace}"];
    if references.iter().any(|start| text.contains(start)) {
        return key.refuse(
            "nothing is filled in here; write the value itself, or use `under` for a path",
        );
    }
    Ok(())
}

fn bound(given: Option<Literal>, key: &Key) -> Result<Option<Decimal>, Problem> {
    match given {
        None => Ok(None),
        Some(Literal(Scalar::Number(number))) => Ok(Some(number)),
        Some(_) => key.refuse("expected a number, without quotes"),
    }
}

fn host(text: &str, key: &Key) -> Result<UrlHost, Problem> {
    let unfit = || {
        key.problem(
            "expected HOST, HOST:PORT or HOST:*, where HOST is a name, an address, *.domain or *, \
             with no scheme or path",
        )
    };
    let (name, ports) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        None => (text, UrlPorts::Usual),
        Some((name, "*")) => (name, UrlPorts::Any),
        Some((name, port)) => (name, UrlPorts::Only(port.parse().map_err(|_| unfit())?)),
    };
    let name = match name.strip_prefix("*.") {
        _ if name == "*" => name.to_owned(),
        // `127.0.0.*` would also match a name that anyone can register.
        domain if domain.unwrap_or(name).contains(['*', '$', ',']) => return Err(unfit()),
        Some(domain) => match url::Host::parse(domain) {
            Ok(url::Host::Domain(domain)) => format!("*.{domain}"),
            _ => return Err(unfit()),
        },
        None => url::Host::parse(name).map_err(|_| unfit())?.to_string(),
    };
    Ok(UrlHost { name, ports })
}
