//! `plan`: the grant chain, rules, profiles and the evidence.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::support::{Ran, Scratch, Serve, assert_contains};

fn plan_json(attempt: &Value) -> Value {
    let scratch = Scratch::new();
    let mut command = scratch.command(&["plan", "--json", "-c", "-"]);
    Ran::of(&mut command, &format!("{attempt}\n"))
        .expect_code(0)
        .json()
}

fn plan_toml(toml: &str, args: &[&str]) -> Ran {
    let scratch = Scratch::new();
    scratch.attempt(toml);
    scratch.run(&[&["plan"], args].concat())
}

/// Each server's fate, such as `hosted`, `direct`, `asked` or `denied`.
fn fates(plan: &Value) -> Value {
    let list = |pointer| plan.pointer(pointer).unwrap().as_array().unwrap().iter();
    let all = list("/evidence/granted")
        .chain(list("/evidence/withheld"))
        .chain(list("/to_confirm"));
    all.map(|server| {
        let fate = match server["runner_hosted"].as_bool() {
            Some(hosted) => {
                if hosted {
                    "hosted"
                } else {
                    "direct"
                }
            }
            None => server["withheld_because"].as_str().unwrap_or("asked"),
        };
        (server["server"].as_str().unwrap(), fate)
    })
    .collect()
}

/// A snapshot whose three links give each of `slugs` these verbs.
fn snapshot(slugs: &[&str], verbs: &Value) -> Value {
    let rows = |key: &str, value: &Value| -> Vec<Value> {
        let row =
            |slug| json!({"resource_type": format!("mcp:{slug}"), "selector": "*", key: value});
        slugs.iter().map(row).collect()
    };
    let grant = json!({"entries": rows("verbs", verbs)});
    json!({"dispatchable": true, "root_grant": grant, "agent_grant": grant, "persona_allow_list": grant,
           "resources": rows("in_contract_scope", &json!(true))})
}

#[test]
fn every_recorded_case_of_the_original_matches() {
    let cases = include_str!("../../fixtures/plan.jsonl").lines();
    let mut cases: Vec<Value> = cases
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(cases.len(), 300);
    // On these lines the original leaves a server direct, and so loses `runner_limit`'s denial.
    let limited = [
        (10, "slack"),
        (81, "slack"),
        (107, "db"),
        (181, "gitlab"),
        (194, "github"),
        (231, "gitlab"),
    ];
    for (line, slug) in limited {
        let granted = cases[line - 1]["expect"]["evidence"]["granted"].as_array_mut();
        let server = granted.unwrap().iter_mut().find(|s| s["server"] == slug);
        let hosted = &mut server.unwrap()["runner_hosted"];
        assert_eq!(std::mem::replace(hosted, true.into()), false);
    }
    for (index, case) in cases.iter().enumerate() {
        let mut plan = plan_json(&case["attempt"]);
        for list in ["/evidence/granted", "/evidence/withheld", "/to_confirm"] {
            for server in plan.pointer_mut(list).unwrap().as_array_mut().unwrap() {
                let reason = server.as_object_mut().unwrap().remove("reason").unwrap();
                assert_ne!(reason.as_str().unwrap(), "");
            }
        }
        assert_eq!(plan, case["expect"], "line {}", index + 1);
    }
}

#[test]
fn call_by_call_a_server_is_granted_unless_nothing_of_it_could_be_used() {
    let toml = r#"
        declined = ["mcp:declined", "mcp:partly"]
        [servers]
        bare = { command = "x" }
        closed = { command = "x", default = "deny" }
        shadowed = { command = "x", allow = ["get_*"], deny = ["*"] }
        named = { command = "x", allow = ["get_issue"], deny = ["*"] }
        unregistered = { command = "x", allow = ["get_*"], tools = ["drop"] }
        resources = { command = "x", allow = ["resource:*"] }
        asks = { command = "x", default = "confirm" }
        declined = { command = "x", default = "confirm" }
        partly = { command = "x", allow = ["risk:read"], default = "confirm" }
    "#;
    let ran = plan_toml(toml, &["--json"]).expect_code(0);
    let expected = json!({
        "bare": "denied", "closed": "denied", "shadowed": "denied", "named": "hosted", "unregistered": "hosted",
        "resources": "hosted", "asks": "hosted", "declined": "owner_declined", "partly": "hosted",
    });
    assert_eq!(fates(&ran.json()), expected);
    assert_contains(&ran.stderr, "servers.shadowed.deny: \"*\" here outranks");
}

#[test]
fn a_whole_server_is_hosted_only_when_something_needs_it() {
    let hosted = |config: Value, top: Value| {
        let mut attempt = json!({
            "servers": [{"slug": "s", "transport": "stdio", "config": config}],
            "grant_snapshot": snapshot(&["s"], &json!({"*": "allow"})),
        });
        attempt
            .as_object_mut()
            .unwrap()
            .extend(top.as_object().unwrap().clone());
        fates(&plan_json(&attempt))["s"].clone()
    };
    assert_eq!(
        hosted(json!({"command": "x", "note": "ignored"}), json!({})),
        "direct"
    );
    for (key, value) in [
        ("default", json!("allow")),
        ("env", json!({"A": "b"})),
        ("pass_env", json!(["A"])),
        ("cwd", json!("/")),
        ("user", json!("nobody")),
        ("port", json!(7001)),
        ("call_timeout_seconds", json!(5)),
        ("protocol", json!("legacy")),
        ("client_features", json!([])),
    ] {
        assert_eq!(
            hosted(json!({"command": "x", key: value}), json!({})),
            "hosted",
            "{key}"
        );
    }
    for top in [
        json!({"granularity": "tool"}),
        json!({"groups": {"g": {"tools": ["wipe"], "operator_only": true}}}),
        json!({"profile": "p", "profiles": {"p": {"s": {"default": "allow"}}}}),
    ] {
        assert_eq!(
            hosted(json!({"command": "x"}), top.clone()),
            "hosted",
            "{top}"
        );
    }
}

#[test]
fn stdio_false_and_unattended_withhold_with_their_reasons() {
    let mut attempt = json!({
        "servers": {"local": {"command": "x"}, "far": {"url": "https://far.example/mcp"}},
        "grant_snapshot": snapshot(&["local", "far"], &json!({"*": "confirm"})),
        "stdio": false,
        "egress_allow_list": ["far.example"],
    });
    let plan = plan_json(&attempt);
    assert_eq!(
        fates(&plan),
        json!({"local": "stdio_forbidden", "far": "asked"})
    );
    assert_eq!(
        plan["evidence"]["egress_allow_list"],
        json!(["far.example"])
    );
    attempt["unattended"] = true.into();
    assert_eq!(fates(&plan_json(&attempt))["far"], "no_owner_step");
}

#[test]
fn a_profile_narrows_and_denies_what_it_leaves_out() {
    let toml = r#"
        profile = "all"
        [servers]
        a = { command = "x", default = "allow" }
        b = { command = "x", default = "allow" }
        c = { command = "x" }
        [profiles]
        all = { a.default = "allow", b.default = "allow", c.default = "allow" }
        review = { a.allow = ["get_*"] }
    "#;
    let all = plan_toml(toml, &["--json"]).json();
    assert_eq!(
        fates(&all),
        json!({"a": "hosted", "b": "hosted", "c": "denied"})
    );
    let review = plan_toml(toml, &["--json", "--profile", "review"]).json();
    assert_eq!(
        fates(&review),
        json!({"a": "hosted", "b": "denied", "c": "denied"})
    );
    assert_eq!(
        review["evidence"]["withheld"][0]["deciding_link"],
        "profile"
    );
    let unknown = plan_toml(toml, &["--profile", "reveiw"]).expect_code(2);
    assert_contains(&unknown.stderr, "did you mean `review`?");
}

#[test]
fn under_a_dispatchable_contract_only_the_hosts_limit_withholds_a_first_party_server() {
    let grants = snapshot(&[], &json!({}));
    let plan = plan_json(&json!({
        "grant_snapshot": grants, "stdio": false, "profile": "none", "profiles": {"none": {}},
        "declined": ["mcp:records"],
        "bridge": {"command": ["platform"]},
        "attachments": {"records": {}, "banned": {}, "trimmed": {}},
        "memory": {"attach": ["team"]},
        "runner_limit": {"networks": [], "folders": [{"any": 1}], "tools": [
            {"resource_type": "mcp:banned", "selector": "*", "verbs": {"*": "deny"}},
            {"resource_type": "mcp:trimmed", "selector": "*", "verbs": {"?": "deny"}},
        ]},
    }));
    let expected = json!({"records": "hosted", "trimmed": "hosted", "valet-memory": "hosted", "banned": "denied"});
    assert_eq!(fates(&plan), expected);
    assert_eq!(
        plan["evidence"]["withheld"][0]["deciding_link"],
        "runner_limit"
    );
}

#[test]
fn planning_starts_nothing_and_reads_no_secret() {
    let scratch = Scratch::new();
    scratch.attempt(
        r#"
        secrets = { a.command = ["touch", "$WORK/ran"], b.file = "missing" }
        [servers.s]
        command = "touch"
        args = ["$WORK/ran"]
        env = { A = "${secret:a}", B = "${secret:b}" }
        default = "allow"
        "#,
    );
    assert_contains(
        &scratch.run(&["plan"]).expect_code(0).stdout,
        "rules: default allow",
    );
    assert!(!scratch.path("ran").exists() && !scratch.state_dir().exists());
}

#[test]
fn a_hundred_servers_and_a_thousand_entries_each_get_their_own_decision() {
    let slugs: Vec<String> = (0..100).map(|n| format!("s{n}")).collect();
    let mut grants = snapshot(
        &slugs.iter().map(String::as_str).collect::<Vec<_>>(),
        &json!({"*": "allow"}),
    );
    let entries = (0..1000).map(|n| {
        let decision = if n == 542 { "deny" } else { "allow" };
        json!({"resource_type": format!("mcp:s{}", n % 100), "selector": "*", "verbs": {format!("t{}", n / 100): decision}})
    });
    grants["agent_grant"]["entries"] = entries.collect();
    let tools: Vec<String> = (0..10).map(|n| format!("t{n}")).collect();
    let servers: Value = slugs
        .iter()
        .map(|slug| (slug, json!({"command": "x", "tools": tools})))
        .collect();
    let evidence = &plan_json(&json!({"servers": servers, "grant_snapshot": grants}))["evidence"];
    assert_eq!(evidence["granted"].as_array().unwrap().len(), 99);
    assert_eq!(evidence["withheld"][0]["server"], "s42");
    assert_eq!(evidence["withheld"][0]["deciding_tool"], "t5");
}

/// Through a running endpoint, with seeded random rules and live grants. Nobody is there to ask, so
/// a call that needs confirming is refused too; the audit record tells the two apart.
#[test]
fn a_tool_is_listed_exactly_when_its_call_would_not_be_denied() {
    const TOOLS: [&str; 5] = [
        "echo",
        "get_item",
        "create_item",
        "delete_item",
        "fetch_page",
    ];
    let verbs = [&TOOLS[..], &["*_item", "?e*", "[ce]*"]].concat();
    let classes = ["risk:read", "risk:destructive", "risk:external", "group:g"];
    let rules = proptest::collection::vec(select([&verbs[..], &classes].concat()), 0..3);
    let grants = proptest::collection::btree_map(
        select(verbs),
        select(&["allow", "confirm", "deny"][..]),
        0..4,
    );
    let mut runner = TestRunner::deterministic();
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..8 {
        let [allow, confirm, deny] =
            [(); 3].map(|()| rules.new_tree(&mut runner).unwrap().current());
        let scratch = Scratch::new();
        scratch.attempt_json(&json!({
            "granularity": "tool", "unattended": true,
            "groups": {"g": {"tools": ["echo", "create_*"], "risk": "external"}},
            "servers": {"s": {"command": "$FIXTURE", "allow": allow, "confirm": confirm, "deny": deny, "default": "allow"}},
        }));
        let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
        let mut client = serve.client("s");
        for _ in 0..6 {
            let mut verbs = json!(grants.new_tree(&mut runner).unwrap().current());
            verbs["*"] = "allow".into();
            let applied =
                serve.op(json!({"op": "grants", "grant_snapshot": snapshot(&["s"], &verbs)}));
            assert_eq!(applied["event"], "applied");
            let listed = client.tools();
            for tool in TOOLS {
                let ran = client.call(tool, json!({"text": "hi"}))["result"]["isError"] != true;
                let call = serve.wait("the call's record", |event| {
                    event["event"] == "call" && event["tool"] == tool
                });
                let decision = call["decision"].as_str().unwrap().to_owned();
                let case = format!("{tool}: {allow:?} {confirm:?} {deny:?} {verbs}");
                assert_eq!(
                    listed.iter().any(|name| name == tool),
                    decision != "deny",
                    "{case}"
                );
                assert_eq!(ran, decision == "allow", "{case}");
                seen.insert(decision);
            }
        }
    }
    assert_eq!(Vec::from_iter(seen), ["allow", "confirm", "deny"]);
}

#[test]
fn the_table_shows_a_pattern_with_a_set_as_what_it_matches() {
    let toml = "[servers.s]\ncommand = 'x'\ndefault = 'confirm'\ntools = ['odd[1]']\n\
                allow = ['get_[a-z]*', '[!a]?', 'prompt:v[12]*']\ndeny = ['odd1']";
    let table = plan_toml(toml, &[]).expect_code(0).stdout;
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    for row in [
        "get_[a-z]* allow",
        "[!a]? allow",
        "prompt:v[12]* allow",
        "odd[1] confirm",
    ] {
        assert_contains(&words, row);
    }
}

#[test]
fn a_tool_without_annotations_is_in_the_classes_that_deny_and_confirm_name() {
    let scratch = Scratch::new();
    for class in ["destructive", "external"] {
        let server = |slug, rules: &str| {
            let rules = rules.replace("CLASS", &format!("['risk:{class}']"));
            format!("[servers.{slug}]\ncommand = '$FIXTURE'\ndefault = 'allow'\n{rules}\n")
        };
        let attempt = [
            "groups.classed = { tools = ['release'], risk = 'write' }\n".into(),
            server("denied", "deny = CLASS"),
            server("asked", "confirm = CLASS"),
            server("named", "deny = CLASS\nallow = ['create_item']"),
            server("writes", "deny = CLASS\nallow = ['risk:write']"),
        ];
        scratch.attempt(&attempt.concat());
        let mut serve = scratch.serve();
        let mut client = serve.client("denied");
        let refusal = client.refusal("create_item", json!({}));
        assert_contains(&refusal, "leaves out that hint");
        assert!(!client.tools().contains(&"create_item".into()));
        assert_eq!(client.text("get_item", json!({})), "get_item");
        client.text("release", json!({}));
        for slug in ["named", "writes"] {
            let text = serve.client(slug).text("create_item", json!({}));
            assert_eq!(text, "create_item");
        }
        let mut client = serve.client("asked");
        let _asked = client.begin_call("create_item", json!({}));
        assert_eq!(serve.event("confirm")["tool"], "create_item");
    }
}

#[test]
fn a_row_is_direct_only_while_nothing_that_applies_to_it_needs_hosting() {
    let fate = |config: Value, mut top: Value| {
        let mut row = json!({"slug": "s", "transport": "stdio", "config": config});
        row["config"]["command"] = "tool".into();
        top["servers"] = json!([row]);
        top["grant_snapshot"] = snapshot(&["s"], &json!({"*": "allow"}));
        fates(&plan_json(&top))["s"].clone()
    };
    assert_eq!(fate(json!({"args": ["a"]}), json!({})), "direct");
    for config in [
        json!({"env": {"A": "b"}}),
        json!({"pass_env": ["A"]}),
        json!({"cwd": "/"}),
        json!({"port": 4000}),
        json!({"default": "allow"}),
        json!({"startup_timeout_seconds": 5}),
        json!({"call_timeout_seconds": 5}),
        json!({"client_features": []}),
    ] {
        assert_eq!(fate(config.clone(), json!({})), "hosted", "{config}");
    }
    for top in [
        json!({"granularity": "tool"}),
        json!({"groups": {"g": {"tools": ["t"], "operator_only": true}}}),
        json!({"profile": "p", "profiles": {"p": {"s": {"default": "allow"}}}}),
    ] {
        assert_eq!(fate(json!({}), top.clone()), "hosted", "{top}");
    }
}

#[test]
fn a_runner_limit_that_denies_one_tool_makes_its_server_hosted() {
    let row = |slug| json!({"slug": slug, "transport": "stdio", "config": {"command": "$FIXTURE"}, "tools": ["get_item"]});
    let entry = |slug, decision| json!({"resource_type": format!("mcp:{slug}"), "selector": "*", "verbs": {"create_item": decision}});
    let attempt = json!({
        "servers": [row("limited"), row("free")],
        "grant_snapshot": snapshot(&["limited", "free"], &json!({"*": "allow"})),
        "runner_limit": {"tools": [entry("limited", "deny"), entry("free", "allow")]},
    });
    let scratch = Scratch::new();
    scratch.attempt_json(&attempt);
    let plan = scratch
        .run(&["plan", "--json", "-c", "valet.json"])
        .expect_code(0)
        .json();
    assert_eq!(fates(&plan), json!({"limited": "hosted", "free": "direct"}));
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    assert_contains(
        &serve.client("limited").refusal("create_item", json!({})),
        "runner_limit",
    );
}

#[test]
fn a_servers_own_classes_hold_for_it_alone() {
    let scratch = Scratch::new();
    let server = |slug, risk| {
        format!("[servers.{slug}]\ncommand = '$FIXTURE'\nallow = ['risk:read']\n{risk}\n")
    };
    let risk = "risk = { read = ['create_*', 'get_item'], external = ['get_item'] }";
    scratch.attempt(&(server("classed", risk) + &server("other", "")));
    let mut serve = scratch.serve();
    for (slug, allowed, denied) in [
        ("classed", "create_item", "get_item"),
        ("other", "get_item", "create_item"),
    ] {
        let mut client = serve.client(slug);
        assert_eq!(client.text(allowed, json!({})), allowed);
        client.refusal(denied, json!({}));
    }
    for (risk, problem) in [
        ("risk.raed = []", "unknown risk class"),
        ("risk.read = ['group:x']", "only tools' names"),
    ] {
        assert_contains(&plan_toml(&server("s", risk), &[]).stderr, problem);
    }
}

#[test]
fn only_a_bound_secret_may_stand_in_args_unasked() {
    let file = |hosts| {
        format!(
            "secrets.key = {{ env = 'KEY'{hosts} }}\n\
             servers.s = {{ command = 'x', args = ['${{secret:key}}'], default = 'allow' }}"
        )
    };
    plan_toml(&file(", hosts = ['api.example']"), &[]).expect_code(0);
    assert_contains(&plan_toml(&file(""), &[]).stderr, "`ps` shows");
}
