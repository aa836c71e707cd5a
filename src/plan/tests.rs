//! Decisions call by call, and the properties that hold for any grants.

use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::config::Decision::{Allow, Confirm, Deny};
use crate::config::{GrantSnapshot, Risk};

fn config(rules: &Value, mut top: Value) -> Config {
    top["servers"] = json!({"s": rules});
    top["servers"]["s"]["command"] = "x".into();
    Config::from_json(&top.to_string()).unwrap()
}

/// The server's policy, whether or not it would be granted.
fn policy(rules: Value, top: Value) -> Policy {
    let config = config(&rules, top);
    Policy::new(
        &config,
        &config.servers[0],
        &Arc::new(Groups::new(&config.groups)),
    )
}

fn grant(verbs: &Value) -> Value {
    json!({"entries": [{"resource_type": "mcp:s", "selector": "*", "verbs": verbs}]})
}

fn snapshot(agent: Value) -> Value {
    let all = grant(&json!({"*": "allow"}));
    json!({"dispatchable": true, "root_grant": all, "agent_grant": grant(&agent), "persona_allow_list": all,
           "resources": [{"resource_type": "mcp:s", "selector": "s", "in_contract_scope": true}]})
}

fn issued(snapshot: &Value) -> Arc<GrantSnapshot> {
    Arc::new(GrantSnapshot::from_json(&snapshot.to_string()).unwrap())
}

fn tool(policy: &Policy, name: &str, class: Risk) -> Decision {
    policy.tool(name, Hints::of(class)).decision
}

#[test]
fn an_exact_name_wins_then_the_lowest_pattern_then_the_default() {
    let rules = json!({"allow": ["get_*", "get_secret_count", "both"], "confirm": ["*_user"], "deny": ["get_secret_*", "both"]});
    let policy = policy(rules, json!({}));
    for (name, words) in [
        ("get_issue", r#"rules: allow "get_*""#),
        ("get_user", r#"rules: confirm "*_user""#),
        ("get_secret_user", r#"rules: deny "get_secret_*""#),
        ("get_secret_count", r#"rules: allow "get_secret_count""#),
        ("both", r#"rules: deny "both""#),
        ("other", "rules: default deny"),
    ] {
        let verdict = policy.tool(name, Hints::default());
        assert_eq!(&*verdict.rule, words);
        assert!(words.contains(verdict.decision.as_str()));
    }
}

#[test]
fn a_tool_gains_nothing_by_being_named_like_a_rule() {
    let rules = json!({"allow": ["risk:read", "group:g", "resource:*", "prompt:p"]});
    let policy = policy(rules, json!({"groups": {"g": {"tools": ["a"]}}}));
    for name in [
        "risk:read",
        "group:g",
        "resource:*",
        "resource:x",
        "prompt:p",
    ] {
        assert_eq!(tool(&policy, name, Risk::Write), Deny, "{name}");
    }
}

#[test]
fn a_groups_class_outranks_annotations_and_operator_only_outranks_everything() {
    let groups = json!({"groups": {
        "safe": {"tools": ["list_*"], "risk": "read"},
        "grave": {"tools": ["list_and_purge"], "risk": "destructive"},
        "admin": {"tools": ["sudo*"], "operator_only": true},
    }});
    let policy = policy(
        json!({"allow": ["risk:read", "sudo", "group:admin"]}),
        groups,
    );
    assert_eq!(tool(&policy, "list_all", Risk::Destructive), Allow);
    assert_eq!(tool(&policy, "list_and_purge", Risk::Read), Deny);
    assert_eq!(
        policy.tool("list_and_purge", Hints::default()).risk,
        Risk::Destructive
    );
    assert_eq!(tool(&policy, "sudo", Risk::Read), Deny);
    assert_eq!(tool(&policy, "other", Risk::Read), Allow);
    assert_eq!(tool(&policy, "other", Risk::External), Deny);
}

#[test]
fn a_destructive_tool_is_allowed_only_by_name() {
    let named = json!({"profile": "p", "profiles": {"p": {"s": {"allow": ["drop"]}}}});
    let granted = |verbs| json!({"granularity": "tool", "grant_snapshot": snapshot(verbs)});
    for (rules, top, expected) in [
        (json!({"allow": ["*"]}), json!({}), Confirm),
        (json!({"default": "allow"}), json!({}), Confirm),
        (json!({"allow": ["drop"]}), json!({}), Allow),
        (
            json!({"allow": ["*", "risk:destructive"]}),
            json!({}),
            Allow,
        ),
        (
            json!({"allow": ["*"]}),
            json!({"granularity": "server"}),
            Allow,
        ),
        (json!({"allow": ["*"]}), named, Confirm),
        (json!({}), granted(json!({"*": "allow"})), Confirm),
        (json!({}), granted(json!({"drop": "allow"})), Allow),
    ] {
        let case = format!("{rules} {top}");
        assert_eq!(
            tool(&policy(rules, top), "drop", Risk::Destructive),
            expected,
            "{case}"
        );
    }
}

#[test]
fn no_spelling_of_a_uri_gets_past_a_rule() {
    let denied = [
        "file:///srv/my%20keys/*",
        "file:///etc/shadow",
        "https://wiki.example/hr/*",
    ];
    let rules = json!({"default": "allow", "deny": denied.map(|uri| format!("resource:{uri}"))});
    let open = policy(rules, json!({}));
    for uri in [
        "file:///srv/my keys/a",
        "file:///srv/%6dy%2520keys/a",
        "file:///srv/public/../my%20keys/a",
        "file:///srv/public/%2e%2E%2fmy%20keys/a",
        "file:///etc/./shadow",
        "file:///etc//shadow",
        "file:/etc/shadow",
        "file://localhost/etc/shadow",
        "FILE:///ETC/shadow",
        "file:///etc\\shadow",
        "file:///etc/sha\tdow",
        " file:///etc/shadow",
        "file:///etc/shadow/",
        "file:///etc/shadow?x#y",
        "file:///etc/shadow%00",
        "file:///etc/%252525252573hadow",
        "https://me@Wiki.example.:443/hr/pay",
    ] {
        assert_eq!(open.resource(uri).decision, Deny, "{uri}");
    }
    for uri in [
        "file:///etc/hosts",
        "file:///srv/a..b/.env",
        "https://wiki.example/it/100%25",
    ] {
        assert_eq!(open.resource(uri).decision, Allow, "{uri}");
    }
    let closed = policy(
        json!({"allow": ["resource:file:///my%20docs/*"]}),
        json!({}),
    );
    assert_eq!(closed.resource("file:///my%20docs/a").decision, Allow);
    assert_eq!(
        closed.resource("file:///my%20docs/../etc/shadow").decision,
        Deny
    );
    let all = policy(json!({"allow": ["*"]}), json!({}));
    assert_eq!(all.resource("file:///a/../b").decision, Allow);
}

#[test]
fn what_is_not_a_tool_follows_the_server_or_the_rules() {
    let others = |policy: Policy| {
        [
            policy.resource("a://b"),
            policy.prompt("p"),
            policy.other("x/y"),
        ]
        .map(|v| v.decision)
    };
    let top = json!({"grant_snapshot": snapshot(json!({"get": "allow", "put": "confirm"}))});
    assert_eq!(
        others(policy(json!({"tools": ["get"]}), top.clone())),
        [Allow; 3]
    );
    assert_eq!(
        others(policy(json!({"tools": ["get", "put"]}), top.clone())),
        [Confirm; 3]
    );
    assert_eq!(others(policy(json!({"default": "allow"}), top)), [Deny; 3]);
    assert_eq!(
        others(policy(json!({"allow": ["*"]}), json!({}))),
        [Allow, Allow, Deny]
    );
    assert_eq!(
        others(policy(
            json!({"allow": ["prompt:p", "risk:read"]}),
            json!({})
        )),
        [Deny, Allow, Deny]
    );
}

#[test]
fn a_yes_covers_what_it_was_asked_about_and_not_what_later_grants_add() {
    let first = snapshot(json!({"get": "allow", "put": "confirm", "post": "confirm"}));
    let mut plan = plan(&config(
        &json!({"tools": ["get", "put"]}),
        json!({"grant_snapshot": first}),
    ));
    assert!(plan.granted().is_empty());
    plan.answer("s", Consent::Yes);
    let all = |policy: &Policy| {
        ["get", "put", "post", "unregistered"].map(|name| tool(policy, name, Risk::Write))
    };
    let policy = plan.granted()[0].policy();
    assert_eq!(all(policy), [Allow, Allow, Allow, Deny]);
    let later = policy.with_snapshot(&issued(&snapshot(json!({"*": "confirm", "post": "deny"}))));
    assert_eq!(all(&later), [Confirm, Allow, Deny, Confirm]);
    assert!(
        policy
            .with_snapshot(&issued(&snapshot(json!({"*": "deny", "get": "allow"}))))
            .usable()
    );
    assert!(
        !policy
            .with_snapshot(&issued(&snapshot(json!({"*": "deny"}))))
            .usable()
    );
    assert!(
        !policy
            .with_snapshot(&issued(&json!({"dispatchable": false})))
            .usable()
    );
}

#[test]
fn rules_that_fit_no_tool_are_found() {
    let rules = json!({"allow": ["get_*", "lsit_*", "risk:read", "resource:*", "*"], "deny": ["group:g", "drop"]});
    let policy = policy(rules, json!({"groups": {"g": {"tools": ["gone"]}}}));
    let tools = ["get_a", "drop"].map(|name| (name.to_owned(), Hints::default()));
    assert_eq!(
        policy.unmatched_rules(&tools),
        [r#"rules: allow "lsit_*""#, r#"rules: deny "group:g""#]
    );
}

#[test]
fn a_channel_takes_exact_verbs_from_every_link() {
    let channel = uuid::Uuid::from_u128(0xab);
    let allows = |verbs: Value, in_scope: bool, verb| {
        let grant = |verbs| json!({"entries": [{"resource_type": "channel", "selector": "te*", "verbs": verbs}]});
        let all = grant(json!({"read": "allow", "write": "allow"}));
        let row = json!({"resource_type": "channel", "selector": "team", "in_contract_scope": in_scope,
                         "resource_id": channel.to_string().to_uppercase()});
        let snapshot = json!({"dispatchable": true, "root_grant": all, "agent_grant": grant(verbs),
                              "persona_allow_list": all, "resources": [row]});
        channel_allows(&issued(&snapshot), channel, verb)
    };
    assert!(allows(json!({"read": "allow"}), true, "read"));
    assert!(!allows(json!({"read": "allow"}), true, "write"));
    assert!(!allows(json!({"read": "allow"}), false, "read"));
    assert!(!allows(json!({"read": "confirm"}), true, "read"));
    assert!(!allows(json!({"*": "allow"}), true, "read"));
}

const NAMES: [&str; 6] = ["get_a", "get_b", "put_a", "drop", "x", "unheard_of"];
const VERBS: [&str; 9] = [
    "*", "*", "get_*", "*_a", "?", "[!g]*", "get_a", "put_a", "drop",
];
const CLASSES: [&str; 7] = [
    "risk:read",
    "risk:write",
    "risk:destructive",
    "group:g",
    "resource:*",
    "resource:r://a/*",
    "prompt:x",
];

fn decisions() -> impl Strategy<Value = &'static str> {
    select(&["allow", "allow", "allow", "confirm", "deny"][..])
}

fn grants() -> impl Strategy<Value = Value> {
    let entry = btree_map(select(&VERBS[..]), decisions(), 1..4)
        .prop_map(|verbs| grant(&json!(verbs))["entries"][0].take());
    vec(entry, 1..3).prop_map(|entries| json!({"entries": entries}))
}

fn snapshots() -> impl Strategy<Value = Value> {
    grants().prop_map(|agent| {
        let mut snapshot = snapshot(json!({}));
        snapshot["agent_grant"] = agent;
        snapshot
    })
}

fn rule_sets() -> impl Strategy<Value = Value> {
    let list = |most| vec(select([&VERBS[..], &CLASSES[..]].concat()), 0..most);
    (list(4), list(2), list(2), decisions())
        .prop_map(|(allow, confirm, deny, default)| json!({"allow": allow, "confirm": confirm, "deny": deny, "default": default}))
}

/// A server's keys and the rest of an attempt, with rules, a snapshot or both.
fn attempts() -> impl Strategy<Value = (Value, Value)> {
    let choices = (
        0..3,
        select(&["server", "tool"][..]),
        select(&[None, Some("read"), Some("destructive")][..]),
    );
    (
        rule_sets(),
        snapshots(),
        vec(select(&NAMES[..]), 0..3),
        choices,
    )
        .prop_map(|(rules, snapshot, tools, (links, granularity, risk))| {
            let mut server = if links == 0 { json!({}) } else { rules };
            server["tools"] = tools.into();
            let groups = json!({"g": {"tools": ["put_*", "x"], "risk": risk}});
            let snapshot = (links != 1).then_some(snapshot);
            (
                server,
                json!({"granularity": granularity, "groups": groups, "grant_snapshot": snapshot}),
            )
        })
}

/// What the agent would get for every sample, had the owner yet to say yes to anything.
fn everything(server: &Value, top: &Value) -> Vec<Decision> {
    let plan = plan(&config(server, top.clone()));
    let granted = plan.granted.first().or(plan.waiting.first());
    let policy = policy(server.clone(), top.clone());
    samples(&policy)
        .into_iter()
        .map(|decision| if granted.is_some() { decision } else { Deny })
        .collect()
}

fn samples(policy: &Policy) -> Vec<Decision> {
    let tools = NAMES
        .iter()
        .flat_map(|name| Risk::ALL.map(|class| tool(policy, name, class)));
    let others = [
        policy.resource("r://a/1"),
        policy.resource("r://b"),
        policy.prompt("x"),
    ];
    tools
        .chain(others.map(|verdict| verdict.decision))
        .collect()
}

fn widens(before: &[Decision], after: &[Decision]) -> bool {
    before
        .iter()
        .zip(after)
        .any(|(before, after)| after > before)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_profile_never_widens((server, top) in attempts(), rules in rule_sets()) {
        let mut narrowed = top.clone();
        narrowed["profiles"] = json!({"p": {"s": rules}});
        narrowed["profile"] = "p".into();
        prop_assert!(!widens(&everything(&server, &top), &everything(&server, &narrowed)));
    }

    #[test]
    fn a_further_link_never_widens((server, top) in attempts(), grant in grants(), snapshot in snapshots()) {
        let before = everything(&server, &top);
        let mut limited = top.clone();
        limited["runner_limit"] = json!({"tools": grant["entries"]});
        prop_assert!(!widens(&before, &everything(&server, &limited)));

        let mut chained = top.clone();
        match chained["grant_snapshot"].as_object_mut() {
            Some(snapshot) => drop(snapshot.insert("account_contract_root_grant".into(), grant)),
            None => chained["grant_snapshot"] = snapshot,
        }
        prop_assert!(!widens(&before, &everything(&server, &chained)));
    }

    /// Under `server` granularity, as rules may lift the confirmation that a hint adds under `tool`.
    #[test]
    fn rules_never_widen_a_snapshot(snapshot in snapshots(), mut rules in rule_sets()) {
        let top = json!({"grant_snapshot": snapshot, "groups": {"g": {"tools": ["x"]}}});
        rules["tools"] = json!(["get_a"]);
        let before = everything(&json!({"tools": ["get_a"]}), &top);
        prop_assert!(!widens(&before, &everything(&rules, &top)));
    }

    #[test]
    fn the_shortcuts_never_change_a_decision((server, top) in attempts()) {
        let policy = policy(server, top);
        if !policy.usable() {
            prop_assert!(samples(&policy).iter().all(|&decision| decision == Deny));
        }
        for name in NAMES.iter().filter(|_| !policy.uses_hints()) {
            prop_assert_eq!(Risk::ALL.map(|class| tool(&policy, name, class)), [tool(&policy, name, Risk::Write); 4]);
        }
    }

    #[test]
    fn a_replaced_snapshot_decides_as_if_it_had_been_first((server, mut top) in attempts(), snapshot in snapshots()) {
        let replaced = policy(server.clone(), top.clone()).with_snapshot(&issued(&snapshot));
        top["grant_snapshot"] = snapshot;
        prop_assert_eq!(samples(&replaced), samples(&policy(server, top)));
    }
}
