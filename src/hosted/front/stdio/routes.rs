//! Which server a name or a URI that the client was shown belongs to, where it does not say so.

use std::collections::{HashMap, HashSet};

use crate::wire::apps::{self, PAGE_PATHS};
use crate::wire::{Json, quote};

/// A member's place, and the name or URI that its server knows.
pub(super) type Route = (usize, String);

#[derive(Default)]
pub(super) struct Routes {
    /// By list: the names that begin with two servers' prefixes, as `db__prod__x` does with `db` and
    /// `db__prod`, and the URIs of apps' pages. A name never passes to another server.
    claimed: HashMap<(&'static str, String), Route>,
    /// The resources and templates of the latest listings: the list, the URI, and the member.
    pub uris: Vec<(&'static str, String, usize)>,
    /// The tools of the latest listing that an app may call.
    app_tools: Vec<Route>,
}

pub(super) const PAGES: &str = "pages";

impl Routes {
    /// The name to show for `route`: `wanted`, or if that is taken, `wanted` and a number.
    pub(super) fn claim(&mut self, list: &'static str, wanted: &str, route: &Route) -> String {
        let numbered = (2_u64..).map(|number| format!("{wanted}_{number}"));
        let mut names = std::iter::once(wanted.to_owned()).chain(numbered);
        let is_free = |name: &String| {
            self.claimed
                .entry((list, name.clone()))
                .or_insert_with(|| route.clone())
                == route
        };
        names.find(is_free).unwrap_or_default()
    }

    pub(super) fn claimant(&self, list: &'static str, name: &str) -> Option<Route> {
        self.claimed.get(&(list, name.to_owned())).cloned()
    }

    /// `tool`, with a URI for its page that no other server has.
    pub(super) fn claim_page(&mut self, place: usize, mut tool: Vec<u8>) -> Vec<u8> {
        for path in PAGE_PATHS {
            if let Some(own) = apps::page_at(Json::new(&tool), path) {
                let shown = self.claim(PAGES, &own, &(place, own.clone()));
                tool = Json::new(&tool).with(path, quote(&shown).as_bytes());
            }
        }
        tool
    }

    /// Takes each member's tools. Only those of a server that has a page can be an app's.
    pub(super) fn set_app_tools(&mut self, tools: &[(usize, Vec<u8>)]) {
        let tools = tools.iter().map(|(place, tool)| (*place, Json::new(tool)));
        let with_pages = tools
            .clone()
            .filter(|(_, tool)| apps::page(*tool).is_some());
        let with_pages: HashSet<_> = with_pages.map(|(place, _)| place).collect();
        let visible = tools
            .filter(|(place, tool)| with_pages.contains(place) && apps::is_visible_to_apps(*tool));
        self.app_tools = visible
            .filter_map(|(place, tool)| Some((place, tool.get("name").string()?.into())))
            .collect();
    }

    /// An app calls its server's tools by their own names. If two servers with apps have the name,
    /// nothing says which is meant.
    pub(super) fn app_tool(&self, name: &str) -> Option<Route> {
        let mut routes = self.app_tools.iter().filter(|(_, own)| own == name);
        let first = routes.next()?;
        routes.all(|other| other == first).then(|| first.clone())
    }

    /// The member that lists the URI, or else the longest template of it. With `or_scheme`, one that
    /// lists others of its scheme will do.
    pub(super) fn nearest(&self, uri: &str, or_scheme: bool) -> Option<Route> {
        let nearness = |listed: &str| match listed.split_once('{') {
            _ if listed == uri => Some(usize::MAX),
            Some((start, _)) if uri.starts_with(start) => Some(1 + start.len()),
            _ => (or_scheme && listed.split(':').next() == uri.split(':').next()).then_some(0),
        };
        let near = self
            .uris
            .iter()
            .rev()
            .filter_map(|(_, listed, place)| Some((nearness(listed)?, *place)));
        near.max_by_key(|(nearness, _)| *nearness)
            .map(|(_, place)| (place, uri.to_owned()))
    }
}
