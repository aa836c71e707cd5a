//! One server's decisions, call by call. All that can be is worked out beforehand, so deciding a
//! tool call allocates nothing.

mod whole_server;

use std::sync::{Arc, LazyLock};

use super::chain::{Chain, Limit};
use super::groups::Groups;
use super::hints::Hints;
use super::link::{Rule, lowest};
use super::restrict::{Block, Breach, explain};
use super::rules::RuleSet;
use crate::config::{
    Config, Decision, Grant, GrantSnapshot, Granularity, Login, Risk, Role, Rules, Server,
};

static FIRST_PARTY: LazyLock<Rule> =
    LazyLock::new(|| Rule::fixed(Decision::Allow, "first-party server"));
static NO_RULES: LazyLock<Rule> =
    LazyLock::new(|| Rule::fixed(Decision::Deny, "it has no rules; add `allow` or `default`"));
static DESTRUCTIVE: LazyLock<Rule> = LazyLock::new(|| {
    Rule::fixed(
        Decision::Confirm,
        "destructiveHint, and not allowed by name",
    )
});
static CONSENTED: LazyLock<Rule> =
    LazyLock::new(|| Rule::fixed(Decision::Allow, "the owner consented to the server"));
static DECLINED: LazyLock<Rule> =
    LazyLock::new(|| Rule::fixed(Decision::Deny, "the owner declined the server"));

#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    pub decision: Decision,
    pub risk: Risk,
    /// False if `risk` is only the default for a tool that says nothing of itself.
    pub is_classed: bool,
    /// Short words for what decided, such as `rules: allow "get_*"`.
    pub rule: Arc<str>,
}

#[derive(Debug, Clone)]
pub(crate) struct Policy {
    file: Arc<FromFile>,
    grants: Arc<Grants>,
    answer: Consented,
}

/// What holds for the whole attempt.
#[derive(Debug)]
struct FromFile {
    slug: String,
    registered: Vec<String>,
    first_party: bool,
    heeds_destructive: bool,
    groups: Arc<Groups>,
    rules: Option<RuleSet>,
    profile: Option<RuleSet>,
    /// The refusal of a profile that leaves the server out.
    left_out: Option<Rule>,
    /// The server's own, then the profile's.
    restrictions: Vec<Arc<Block>>,
}

/// What the runner can replace.
#[derive(Debug)]
struct Grants {
    chain: Option<Arc<Chain>>,
    limit: Arc<Limit>,
    /// The most that anything but a tool call can get.
    ceiling: Option<Rule>,
}

/// What the owner said of the whole server.
#[derive(Debug, Clone)]
enum Consented {
    Unasked,
    /// It covers what needed confirming under these grants, and not what later ones add to that.
    Yes(Arc<Grants>),
    No,
}

impl Policy {
    pub(super) fn new(config: &Config, server: &Server, groups: &Arc<Groups>) -> Self {
        let groups = groups.with(&server.risk);
        Self::of(
            config,
            &server.slug,
            server.rules.as_ref(),
            Some(server),
            &groups,
        )
    }

    pub(super) fn of_login(config: &Config, login: &Login, groups: &Arc<Groups>) -> Self {
        Self::of(config, &login.slug, login.rules.as_ref(), None, groups)
    }

    fn of(
        config: &Config,
        slug: &str,
        rules: Option<&Rules>,
        server: Option<&Server>,
        groups: &Arc<Groups>,
    ) -> Self {
        let first_party = server.is_some_and(|server| !matches!(server.role, Role::User));
        let own = server.map_or(&[][..], |server| &server.restrict);
        let chosen = config.profile.as_ref().filter(|_| !first_party);
        let profile = chosen.and_then(|name| config.profiles.get(name)?.get(slug));
        let limit = config
            .runner_limit
            .as_ref()
            .map(|limit| Limit::new(limit, slug));
        let narrowing = profile.map_or(&[][..], |profile| &profile.restrict);
        let mut restrictions = Vec::new();
        for (link, blocks) in [("", own), ("profile ", narrowing)] {
            restrictions.extend(blocks.iter().enumerate().map(|(index, block)| {
                Arc::new(Block::new(
                    format!("{link}restrict[{index}]"),
                    block,
                    groups,
                ))
            }));
        }
        let file = FromFile {
            restrictions,
            slug: slug.into(),
            registered: server.map(|it| it.tools.clone()).unwrap_or_default(),
            first_party,
            heeds_destructive: !first_party && config.granularity == Granularity::Tool,
            groups: groups.clone(),
            rules: rules.map(|rules| RuleSet::new("rules", rules, slug, groups)),
            profile: profile.map(|profile| RuleSet::new("profile", &profile.rules, slug, groups)),
            left_out: chosen.filter(|_| profile.is_none()).map(|name| Rule {
                link: Some("profile"),
                ..Rule::fixed(
                    Decision::Deny,
                    &format!("profile: {name:?} leaves the server out"),
                )
            }),
        };
        let chain = config
            .grant_snapshot
            .as_ref()
            .and_then(|snapshot| file.chain(snapshot));
        Self {
            grants: file.grants(chain, Arc::new(limit.unwrap_or_default())),
            file: Arc::new(file),
            answer: Consented::Unasked,
        }
    }

    pub(crate) fn with_snapshot(&self, snapshot: &Arc<GrantSnapshot>) -> Self {
        Self {
            grants: self
                .file
                .grants(self.file.chain(snapshot), self.grants.limit.clone()),
            ..self.clone()
        }
    }

    pub(crate) fn with_limit(&self, runner_limit: &Grant) -> Self {
        let limit = Arc::new(Limit::new(runner_limit, &self.file.slug));
        Self {
            grants: self.file.grants(self.grants.chain.clone(), limit),
            ..self.clone()
        }
    }

    pub(super) fn set_answer(&mut self, yes: bool) {
        self.answer = if yes {
            Consented::Yes(self.grants.clone())
        } else {
            Consented::No
        };
    }

    pub(crate) fn tool(&self, name: &str, hints: Hints) -> Verdict {
        let classed = self.file.classed(name, hints);
        let verdict = self.verdict(classed.class(), |file, grants| {
            file.tool(grants, name, hints)
        });
        Verdict {
            is_classed: verdict.is_classed || classed.destructive.is_some(),
            ..verdict
        }
    }

    /// The restrictions that a call to this tool must keep to.
    pub(crate) fn restrictions(&self, name: &str, hints: Hints) -> Vec<Arc<Block>> {
        let all = self.all_restrictions().iter();
        let covering = all.filter(|block| !self.entries_for(block, name, hints).is_empty());
        covering.cloned().collect()
    }

    pub(crate) fn all_restrictions(&self) -> &[Arc<Block>] {
        &self.file.restrictions
    }

    /// The entries of the block's `tools` that this tool falls under.
    pub(crate) fn entries_for<'a>(
        &self,
        block: &'a Block,
        name: &str,
        hints: Hints,
    ) -> Vec<&'a str> {
        block.entries_for(name, self.file.classed(name, hints))
    }

    /// A tool's verdict for a call with these breaches. No consent to the whole server lifts it.
    pub(crate) fn lowered(&self, verdict: Verdict, breaches: &[Breach]) -> Verdict {
        let lowest = breaches.iter().map(|breach| breach.decision).min();
        let Some(lowest) = lowest.filter(|_| verdict.decision != Decision::Deny) else {
            return verdict;
        };
        Verdict {
            decision: match self.answer {
                Consented::No => Decision::Deny,
                _ => lowest.min(verdict.decision),
            },
            rule: explain(breaches).into(),
            ..verdict
        }
    }

    pub(crate) fn resource(&self, uri: &str) -> Verdict {
        self.verdict(Risk::Read, |file, grants| {
            file.other(grants, |set| set.resource(uri))
        })
    }

    /// Whether a rule, and not only a default, denies this resource or asks about it.
    pub(crate) fn holds_back(&self, uri: &str) -> bool {
        self.file.rule_sets().any(|set| {
            let rule = set.resource(uri);
            rule.decision != Decision::Allow && !std::ptr::eq(rule, set.others.fallback())
        })
    }

    pub(crate) fn prompt(&self, name: &str) -> Verdict {
        self.verdict(Risk::Read, |file, grants| {
            file.other(grants, |set| set.prompt(name))
        })
    }

    /// A method that no rule can name. It follows `default`, whichever it is.
    pub(crate) fn other_method(&self) -> Verdict {
        self.verdict(Risk::Write, |file, grants| {
            file.other(grants, |set| set.others.fallback())
        })
    }

    fn verdict<'a>(
        &'a self,
        risk: Risk,
        decide: impl Fn(&'a FromFile, &'a Grants) -> &'a Rule,
    ) -> Verdict {
        let rule = decide(&self.file, &self.grants);
        let rule = match (rule.decision, &self.answer) {
            (Decision::Confirm, Consented::No) => &DECLINED,
            (Decision::Confirm, Consented::Yes(then))
                if decide(&self.file, then).decision == Decision::Confirm =>
            {
                &CONSENTED
            }
            _ => rule,
        };
        Verdict {
            decision: rule.decision,
            risk,
            is_classed: risk != Risk::Write,
            rule: rule.words.clone(),
        }
    }

    /// False when no annotation could change any decision.
    pub(crate) fn uses_hints(&self) -> bool {
        let file = &self.file;
        file.rule_sets().any(|set| set.mentions_risk)
            || file.heeds_destructive && file.rules.as_ref().is_none_or(|set| set.allows_unnamed)
    }

    /// The rules that name tools, groups or patterns and match none of `tools`.
    pub(crate) fn unmatched_rules(&self, tools: &[&str]) -> Vec<String> {
        self.file
            .rule_sets()
            .flat_map(|set| set.unmatched(tools))
            .collect()
    }
}

impl Grants {
    /// What the snapshot's links and the host say, in order.
    fn imposed<'a>(&'a self, tool: &str) -> impl Iterator<Item = &'a Rule> {
        let links = self.chain.iter().flat_map(|chain| &chain.links);
        links
            .map(move |link| link.decide(tool, Hints::default()))
            .chain(self.limit.denies(tool))
    }
}

impl FromFile {
    /// A first-party server needs no grant, but a contract that is not dispatchable gets nothing.
    fn chain(&self, snapshot: &GrantSnapshot) -> Option<Arc<Chain>> {
        (!self.first_party || !snapshot.dispatchable)
            .then(|| Arc::new(Chain::new(snapshot, &self.slug)))
    }

    fn grants(&self, chain: Option<Arc<Chain>>, limit: Arc<Limit>) -> Arc<Grants> {
        let mut grants = Grants {
            chain,
            limit,
            ceiling: None,
        };
        if grants.chain.is_some() {
            grants.ceiling = lowest(self.verbs().flat_map(|tool| grants.imposed(tool))).cloned();
        }
        Arc::new(grants)
    }

    /// The verbs that stand for the whole server.
    fn verbs(&self) -> impl Iterator<Item = &str> {
        let registered = self.registered.iter().map(String::as_str);
        registered.chain(self.registered.is_empty().then_some("*"))
    }

    fn rule_sets(&self) -> impl Iterator<Item = &RuleSet> {
        self.rules.iter().chain(&self.profile)
    }

    /// A group's class replaces the server's annotations.
    fn classed(&self, tool: &str, hints: Hints) -> Hints {
        self.groups.class(tool).map_or(hints, Hints::of_class)
    }

    /// A refusal of everything.
    fn outright<'a>(&'a self, grants: &'a Grants) -> Option<&'a Rule> {
        self.ungranted(grants)
            .or(grants.limit.denies_everything())
            .or(self.left_out.as_ref())
    }

    /// A refusal that comes before the links.
    fn ungranted<'a>(&'a self, grants: &'a Grants) -> Option<&'a Rule> {
        match &grants.chain {
            Some(chain) => chain.barred.as_ref(),
            None => (!self.first_party && self.rules.is_none()).then(|| &*NO_RULES),
        }
    }

    fn linked<'a>(&'a self, grants: &'a Grants, tool: &str, hints: Hints) -> &'a Rule {
        let hints = self.classed(tool, hints);
        self.ungranted(grants).unwrap_or_else(|| {
            let written = self.rule_sets().map(|set| set.tools.decide(tool, hints));
            let all = grants.imposed(tool).chain(written);
            lowest(all.chain(&self.left_out)).unwrap_or(&FIRST_PARTY)
        })
    }

    fn tool<'a>(&'a self, grants: &'a Grants, name: &str, hints: Hints) -> &'a Rule {
        if let Some(refusal) = self.groups.reserved(name) {
            return refusal;
        }
        let rule = self.linked(grants, name, hints);
        let needs_naming = rule.decision == Decision::Allow
            && self.heeds_destructive
            && hints.destructive == Some(true)
            && self
                .groups
                .class(name)
                .is_none_or(|class| class == Risk::Destructive);
        if !needs_naming {
            return rule;
        }
        // A profile only narrows, so its naming the tool does not count.
        let named = match &self.rules {
            Some(rules) => rules.allows_destructive || !rules.tools.naming(name).is_empty(),
            None => grants.chain.as_ref().is_some_and(|chain| chain.names(name)),
        };
        if named { rule } else { &DESTRUCTIVE }
    }

    fn other<'a>(&'a self, grants: &'a Grants, ask: impl Fn(&'a RuleSet) -> &'a Rule) -> &'a Rule {
        self.outright(grants)
            .or_else(|| lowest(grants.ceiling.iter().chain(self.rule_sets().map(ask))))
            .unwrap_or(&FIRST_PARTY)
    }
}
