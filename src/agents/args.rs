//! Finds the few flags that concern us among the user's arguments, and leaves the rest alone.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// What the user wrote after the CLI's name.
#[derive(Clone, Copy)]
pub(super) struct Args<'a>(pub &'a [OsString]);

impl<'a> Args<'a> {
    /// The arguments before any `--`.
    pub(super) fn options(self) -> &'a [OsString] {
        self.0.split(|arg| arg == "--").next().unwrap_or_default()
    }

    pub(super) fn has(self, flag: &str) -> bool {
        self.options()
            .iter()
            .any(|arg| arg == flag || attached(arg, flag).is_some())
    }

    /// The values given to a flag under any of its spellings, in order.
    pub(super) fn values(self, spellings: &[&str]) -> Vec<&'a OsStr> {
        self.find(spellings)
            .into_iter()
            .map(|(_, value)| value)
            .collect()
    }

    /// The same for flags that take every word up to the next flag.
    pub(super) fn lists(self, spellings: &[&str]) -> Vec<&'a OsStr> {
        let lists = self.find(spellings).into_iter().flat_map(|(place, first)| {
            let rest = self.options()[place.end..].iter().map(OsString::as_os_str);
            let is_spaced = place.len() == 2;
            let rest = rest.take_while(move |it| is_spaced && !it.as_bytes().starts_with(b"-"));
            std::iter::once(first).chain(rest)
        });
        lists.collect()
    }

    /// All arguments, less each of these flags whose value is `unwanted`.
    pub(super) fn without(
        self,
        flags: &[&str],
        unwanted: impl Fn(&OsStr) -> bool,
    ) -> Vec<OsString> {
        let mut rest = self.0.to_vec();
        for (place, _) in self
            .find(flags)
            .into_iter()
            .rev()
            .filter(|(_, value)| unwanted(value))
        {
            rest.drain(place);
        }
        rest
    }

    fn find(self, flags: &[&str]) -> Vec<(Range<usize>, &'a OsStr)> {
        let mut found = Vec::new();
        let mut args = self.options().iter().enumerate();
        while let Some((at, arg)) = args.next() {
            if flags.iter().any(|flag| arg == flag) {
                found.extend(
                    args.next()
                        .map(|(_, value)| (at..at + 2, value.as_os_str())),
                );
            } else if let Some(value) = flags.iter().find_map(|flag| attached(arg, flag)) {
                found.push((at..at + 1, value));
            }
        }
        found
    }
}

/// The value in `--flag=value`, `-f=value` or `-fvalue`.
fn attached<'a>(arg: &'a OsStr, flag: &str) -> Option<&'a OsStr> {
    let rest = arg.as_bytes().strip_prefix(flag.as_bytes())?;
    let short = !flag.starts_with("--") && !rest.is_empty();
    rest.strip_prefix(b"=")
        .or(short.then_some(rest))
        .map(OsStr::from_bytes)
}
