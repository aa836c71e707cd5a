//! Decisions call by call.

mod properties;
mod restrictions;

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::config::Decision::{Allow, Confirm, Deny};
use crate::config::{GrantSnapshot, Risk};
use crate::wire::Json;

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
    Arc::new(GrantSnapshot::from_json(&snapshot.to_string()).unwrap().0)
}

fn tool(policy: &Policy, name: &str, class: Risk) -> Decision {
    policy.tool(name, Hints::of_class(class)).decision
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
fn a_hint_that_is_left_out_is_true_for_deny_and_confirm() {
    let deny = |class: &str, allow: &[&str]| json!({"default": "allow", "deny": [format!("risk:{class}")], "allow": allow});
    let decide = |rules: Value, top: Value, annotations: Value| {
        let hints = Hints::of(Json::new(annotations.to_string().as_bytes()));
        policy(rules, top).tool("t", hints).decision
    };
    for (class, hint) in [
        ("destructive", "destructiveHint"),
        ("external", "openWorldHint"),
    ] {
        for (annotations, expected) in [
            (json!(null), Deny),
            (json!({"readOnlyHint": false}), Deny),
            (json!({hint: "false"}), Deny),
            (json!({hint: false}), Allow),
            (json!({"readOnlyHint": true}), Allow),
        ] {
            let decision = decide(deny(class, &[]), json!({}), annotations.clone());
            assert_eq!(decision, expected, "{class} {annotations}");
        }
        let rule = format!("risk:{class}");
        let group = |group| json!({"groups": {"g": group}});
        let profile = json!({"profile": "p", "profiles": {"p": {"s": deny(class, &[])}}});
        for (rules, top, expected) in [
            (deny(class, &["t"]), json!({}), Allow),
            (deny(class, &["risk:write"]), json!({}), Allow),
            (deny(class, &["t*"]), json!({}), Deny),
            (
                deny(class, &[]),
                group(json!({"tools": ["t"], "risk": "write"})),
                Allow,
            ),
            (
                deny(class, &["group:g"]),
                group(json!({"tools": ["t"]})),
                Deny,
            ),
            (json!({"allow": ["t", "risk:write"]}), profile, Deny),
            (
                json!({"default": "allow", "confirm": [rule]}),
                json!({}),
                Confirm,
            ),
            (json!({"allow": [rule]}), json!({}), Deny),
            (json!({"default": "allow"}), json!({}), Allow),
        ] {
            let case = format!("{rules} {top}");
            assert_eq!(decide(rules, top, json!({})), expected, "{case}");
        }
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
            policy.other_method(),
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
    assert_eq!(
        policy.unmatched_rules(&["get_a", "drop"]),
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
