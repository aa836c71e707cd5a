//! A server's values that may hold references: its arguments, variables and headers.

use std::collections::HashSet;

use super::scope::Scope;
use super::values;
use crate::config::syntax::{Key, Problem, Table, Text};
use crate::config::{Part, Template};

impl Scope {
    pub(super) fn arg(
        &self,
        text: &str,
        secret_args: bool,
        key: &Key,
    ) -> Result<Template, Problem> {
        let template = self.template(text, true, key)?;
        if template
            .0
            .iter()
            .any(|part| matches!(part, Part::Caller(_)))
        {
            return key.refuse("${caller:NAME} works only in `env` and `headers`; move it there");
        }
        // `ps` shows only a file's path, or a bound secret's placeholder.
        let is_shown =
            |part: &Part| matches!(part, Part::Secret(name) if !self.bound.contains(name));
        if !secret_args && template.0.iter().any(is_shown) {
            return key.refuse(
                "`ps` shows a secret in an argument to every user; pass it in `env`, give it `hosts`, or set secret_args = true on a server under `servers`",
            );
        }
        Ok(template)
    }

    pub(super) fn env(
        &mut self,
        env: &Table<Text>,
        key: &Key,
    ) -> Result<Vec<(String, Template)>, Problem> {
        let mut all = Vec::new();
        for (name, value) in &env.0 {
            let key = key.child(name);
            values::variable(name, &key)?;
            let template = self.template(&value.0, true, &key)?;
            self.check_filled(&template, |c| c == '\0', &key)?;
            all.push((name.clone(), template));
        }
        Ok(all)
    }

    pub(super) fn headers(
        &mut self,
        headers: &Table<Text>,
        key: &Key,
    ) -> Result<Vec<(String, Template)>, Problem> {
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        for (name, value) in &headers.0 {
            let key = key.child(name);
            values::header_name(name, &key)?;
            if !seen.insert(name.to_ascii_lowercase()) {
                return key.refuse("this header is given twice, in another case; remove one");
            }
            let template = self.template(&value.0, false, &key)?;
            self.check_filled(&template, |c| c.is_ascii_control() && c != '\t', &key)?;
            all.push((name.clone(), template));
        }
        Ok(all)
    }

    /// `local` text goes to a program on this machine, where a person's `~` means their home.
    pub(super) fn template(&self, text: &str, local: bool, key: &Key) -> Result<Template, Problem> {
        values::no_nul(text, key)?;
        let mut template = Template::parse(text).map_err(|error| key.problem(error.to_string()))?;
        if !local && template.files().next().is_some() {
            return key.refuse("only a stdio server can be given a file; use ${secret:NAME}");
        }
        if let Some(Part::Text(first)) = template.0.first_mut().filter(|_| local && !self.registry)
        {
            *first = values::expand_home(first, key)?;
        }
        template
            .secrets()
            .try_for_each(|name| self.known_secret(name, key))?;
        Ok(template)
    }

    /// Checks all that will be in a value, but for its secrets, which are not read yet.
    fn check_filled(
        &mut self,
        template: &Template,
        illegal: fn(char) -> bool,
        key: &Key,
    ) -> Result<(), Problem> {
        for part in &template.0 {
            match part {
                Part::Text(text) if text.contains(illegal) => {
                    return key.refuse("this has a line break or control character; remove it");
                }
                Part::Text(text)
                    if text
                        .replace("${secret:", "")
                        .replace("${caller:", "")
                        .contains("${") =>
                {
                    self.warn(key, "only ${secret:NAME} and ${caller:NAME} are filled in; this is sent as written");
                }
                Part::Caller(name)
                    if self
                        .caller
                        .get(name)
                        .is_some_and(|value| value.contains(illegal)) =>
                {
                    let message = format!(
                        "this has a line break or control character, so it cannot go into {key}"
                    );
                    return Key::top("caller").child(name).refuse(message);
                }
                Part::Text(_) | Part::Caller(_) | Part::Secret(_) | Part::SecretFile(_) => {}
            }
        }
        Ok(())
    }
}
