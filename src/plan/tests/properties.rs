//! What holds for any grants, rules and profiles.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

pub(super) const NAMES: [&str; 6] = ["get_a", "get_b", "put_a", "drop", "x", "unheard_of"];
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
pub(super) fn attempts() -> impl Strategy<Value = (Value, Value)> {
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
