//! What `plan` and `check` say about restrictions, and the manual's recipes.

use serde_json::{Value, json};

use crate::support::{Scratch, assert_contains};

const MANUAL: &str = include_str!("../../docs/restrictions.md");

fn fenced(language: &str) -> Vec<&'static str> {
    let blocks = MANUAL
        .split("```")
        .filter_map(|block| block.strip_prefix(language));
    blocks.map(str::trim_start).collect()
}

fn decide(scratch: &Scratch, slug: &str, tool: &str, arguments: &Value) -> Value {
    let arguments = scratch.expand(&arguments.to_string());
    let ran = scratch.run(&["plan", "--json", "--call", slug, tool, &arguments]);
    ran.expect_code(0).json()
}

/// Each recipe is served with the test server in place of its own, and `plan --call` agrees.
#[test]
fn the_recipes_do_what_they_say() {
    #[rustfmt::skip]
    let cases = [
        ("github", "create_issue", json!({"owner": "acme", "repo": "api"}), json!({"owner": "acme", "repo": "prod"}), "deny"),
        ("slack", "slack_post_message", json!({"channel_id": "C09BUILDS"}), json!({"channel_id": "C01ALL"}), "confirm"),
        ("browser", "browser_navigate", json!({"url": "http://localhost:3000/"}), json!({"url": "http://localhost:x@other.example/"}), "deny"),
        ("files", "write_file", json!({"path": "$WORK/docs/a"}), json!({"path": "$WORK/docs/../a"}), "deny"),
        ("stripe", "create_refund", json!({"amount": 5000}), json!({"amount": 5001}), "deny"),
        ("github", "create_issue", json!({}), json!({}), "allow"),
    ];
    let recipes = fenced("toml");
    assert_eq!(recipes.len(), cases.len());
    for (recipe, (slug, tool, good, bad, planned)) in recipes.iter().zip(cases) {
        let scratch = Scratch::new();
        scratch.attempt(recipe);
        assert_eq!(decide(&scratch, slug, tool, &good)["decision"], "allow");
        assert_eq!(decide(&scratch, slug, tool, &bad)["decision"], planned);

        let (_, rest) = recipe.split_once("\nallow").unwrap();
        scratch.attempt(&format!(
            "unattended = true\n[servers.{slug}]\ncommand = '$FIXTURE'\nargs = ['--log', '$WORK/log']\nallow{rest}"
        ));
        let [good, bad] =
            [good, bad].map(|value| scratch.expand(&value.to_string()).parse::<Value>().unwrap());
        let mut serve = scratch.serve();
        let mut client = serve.client(slug);
        for _ in 0..5 {
            client.call(tool, good.clone());
        }
        assert_contains(&client.refusal(tool, bad), "is restricted (restrict[0]: ");
        let log = scratch.json_lines("log");
        assert_eq!(
            log.iter()
                .filter(|line| line["method"] == "tools/call")
                .count(),
            5
        );
    }
}

#[test]
fn plan_explains_blocks_and_calls() {
    let scratch = Scratch::new();
    scratch.attempt(fenced("toml")[0]);
    let (command, shown) = fenced("console")[0].split_once('\n').unwrap();
    let (words, arguments) = command.trim_end_matches('\'').split_once(" '").unwrap();
    let words = Vec::from_iter(words.split(' ').skip(2).chain([arguments]));
    assert_eq!(scratch.run(&words).expect_code(0).stdout, shown);
    let block = r#"restrict[0]: owner must be "acme"; repo must be "api""#;
    assert_contains(&scratch.run(&["plan"]).stdout, block);
    let passing = decide(
        &scratch,
        "github",
        "get_issue",
        &json!({"owner": "acme", "repo": "api"}),
    );
    assert_eq!(passing["notes"], json!([format!("It passes {block}.")]));
    assert_eq!(
        decide(&scratch, "github", "push", &json!({}))["rule"],
        "rules: default deny"
    );
    for (slug, arguments, said) in [
        ("gitlab", "{}", "it has: github"),
        ("github", "[]", "not an object"),
        ("github", r#"{"a":1,"a":2}"#, "one JSON object"),
        ("github", r#"{},"name":"x""#, "one JSON object"),
    ] {
        let ran = scratch.run(&["plan", "--call", slug, "t", arguments]);
        assert_contains(&ran.expect_code(2).stderr, said);
    }
    scratch.attempt("[servers.s]\ncommand = 'x'\ndefault = 'allow'\n[servers.t]\ncommand = 'x'");
    assert_contains(
        &decide(&scratch, "s", "a", &json!({}))["notes"].to_string(),
        "as destructive, confirm",
    );
    assert_eq!(decide(&scratch, "t", "a", &json!({}))["decision"], "deny");
}

#[test]
fn a_profiles_blocks_add_to_the_servers_own() {
    let scratch = Scratch::new();
    scratch.attempt(
        "profile = 'p'\n[servers.s]\ncommand = 'x'\nallow = ['t']\n\
         restrict = [{ tools = ['t'], args.n.max = 9, otherwise = 'confirm' }]\n\
         [[profiles.p.s.restrict]]\ntools = ['t']\nargs.n.max = 99",
    );
    for (n, decision) in [(9, "allow"), (10, "confirm"), (100, "deny")] {
        assert_eq!(
            decide(&scratch, "s", "t", &json!({"n": n}))["decision"],
            decision
        );
    }
}

#[test]
fn a_profiles_block_for_a_first_party_server_is_refused() {
    let scratch = Scratch::new();
    scratch.attempt(
        "[memory]\nattach = ['team']\n[[profiles.p.valet-memory.restrict]]\ntools = ['*']\nmax_calls = 1",
    );
    let stderr = scratch.run(&["plan"]).expect_code(2).stderr;
    assert_contains(&stderr, "does not apply to a first-party server");
}

#[test]
fn a_rows_keys_hold_beside_its_slug_and_in_its_config_or_the_row_is_refused() {
    let grant =
        json!({"entries": [{"resource_type": "mcp:s", "selector": "*", "verbs": {"*": "allow"}}]});
    let snapshot = json!({"dispatchable": true, "root_grant": grant, "agent_grant": grant, "persona_allow_list": grant,
        "resources": [{"resource_type": "mcp:s", "selector": "s", "in_contract_scope": true}]});
    let blocks = json!([{"tools": ["t"], "max_calls": 1}]);
    let plan = |row: Value| {
        let scratch = Scratch::new();
        scratch.attempt_json(&json!({"servers": [row], "grant_snapshot": snapshot}));
        scratch.run(&["plan", "--json", "-c", "valet.json"])
    };
    let inside = |key: &str, value: &Value| json!({"slug": "s", "transport": "stdio", "config": {"command": "x", key: value}});
    for (key, value) in [
        ("restrict", blocks),
        ("audit_arguments", json!(["sql"])),
        ("lazy", json!(true)),
        ("network", json!([])),
    ] {
        let beside =
            json!({"slug": "s", "transport": "stdio", "config": {"command": "x"}, key: value});
        for row in [beside, inside(key, &value)] {
            let evidence = &plan(row).expect_code(0).json()["evidence"];
            assert_eq!(evidence["granted"][0]["runner_hosted"], true, "{key}");
        }
        let refused = plan(inside(key, &json!("theirs"))).expect_code(2);
        assert_contains(&refused.stderr, &format!("config.{key}"));
    }
    let remote = json!({"url": "https://mcp.example/mcp", "network": []});
    let row = json!({"slug": "s", "transport": "streamable_http", "config": remote});
    assert_contains(&plan(row).expect_code(2).stderr, "config.network");
}

#[test]
fn a_mistake_in_a_block_is_named() {
    let scratch = Scratch::new();
    let with_args = |(args, said)| (format!("tools = ['t']\nargs.a = {args}"), said);
    let args = [
        ("[]", "the list is empty"),
        ("[[1]]", "a string, a number"),
        ("{}", "exactly one of"),
        ("{ absent = false }", "exactly one of"),
        ("{ pattern = 'a', max = 1 }", "exactly one of"),
        ("{ patern = 'a' }", "did you mean `pattern`?"),
        ("{ b = 1 }", "needs quotes"),
        ("{ min = 2, max = 1 }", "swap them"),
        ("{ max = '5' }", "without quotes"),
        ("{ max = nan }", "cannot be kept exactly"),
        ("99999999999999999999", "cannot be kept exactly"),
        ("{ host = 'https://a.example' }", "no scheme or path"),
        ("{ host = '127.0.0.*' }", "no scheme or path"),
        ("{ under = '${home}/a' }", "only a leading ~/"),
        ("'${secret:a}'", "nothing is filled in"),
        ("'${secret_file:a}'", "nothing is filled in"),
    ];
    let blocks = [
        ("tools = ['t']", "restricts nothing"),
        ("max_calls = 1", "`tools` is missing"),
        ("tools = []\nmax_calls = 1", "the list is empty"),
        ("tools = ['a,b']\nmax_calls = 1", "list each apart"),
        ("tools = ['group:g']\nmax_calls = 1", "there is no group"),
        ("tools = ['prompt:p']\nmax_calls = 1", "only tools"),
        ("tools = ['t']\nmax_calls = -1", "not negative"),
        (
            "tools = ['t']\nmax_calls = 1\notherwise = 'allow'",
            "unknown value",
        ),
        ("tools = ['t']\nargs.'a..b' = 1", "joined by dots"),
    ];
    let blocks = blocks.map(|(block, said)| (block.to_owned(), said));
    for (block, said) in args.map(with_args).into_iter().chain(blocks) {
        scratch.attempt(&format!(
            "[servers.s]\ncommand = 'x'\n[[servers.s.restrict]]\n{block}"
        ));
        let stderr = scratch.run(&["plan"]).expect_code(2).stderr;
        assert_contains(&stderr, "servers.s.restrict[0]");
        assert_contains(&stderr, said);
    }
}

#[test]
fn a_rule_with_arguments_gets_the_block_to_write() {
    let scratch = Scratch::new();
    let server = "[servers.s]\ncommand = 'x'";
    scratch.attempt(&format!(
        "{server}\nallow = ['create_issue(repo=prod, n=5)']"
    ));
    let stderr = scratch.run(&["plan"]).expect_code(0).stderr;
    let (_, keys) = stderr.split_once("[[servers.s.restrict]] with ").unwrap();
    assert_eq!(
        keys.trim(),
        r#"tools = ["create_issue"], args = { repo = "prod", n = 5 }"#
    );
    scratch.attempt(&format!(
        "{server}\nallow = ['create_issue']\nrestrict = [{{ {} }}]",
        keys.trim()
    ));
    let call = decide(
        &scratch,
        "s",
        "create_issue",
        &json!({"repo": "prod", "n": 5}),
    );
    assert_eq!(call["decision"], "allow");
    scratch.attempt(&format!("{server}\ndeny = ['create_issue(repo=prod)']"));
    assert_contains(
        &scratch.run(&["plan"]).stderr,
        "repo = [THE VALUES THAT MAY PASS]",
    );
}

#[test]
fn check_holds_each_block_against_the_tools() {
    let scratch = Scratch::new();
    let schema = json!({"type": "object", "properties": {"repo": {"type": "string"}, "n": {"type": "integer"}}});
    scratch.attempt(&format!(
        "[servers.s]\ncommand = '$FIXTURE'\nargs = ['--tools', '1', '--schema', '{schema}']\ndefault = 'allow'\n\
         restrict = [{{ tools = ['tool_0'], args = {{ repo = 'a', repository = 'a', n = '5' }} }},\n\
         {{ tools = ['craete_item', 'echo'], args.text = 'a' }}]"
    ));
    let report = scratch.run(&["check", "--json"]).expect_code(1).json();
    let problems = report["problems"].as_array().unwrap();
    let expected = [
        "s: restrict[0]: the tool tool_0 has no argument repository (it has: n, repo)",
        r#"s: restrict[0]: n must be "5", but the tool tool_0 takes the type "integer""#,
        r#"s: restrict[1]: "craete_item" matches no tool"#,
    ];
    assert_eq!(problems.len(), expected.len(), "{report}");
    for (problem, expected) in problems.iter().zip(expected) {
        assert_contains(problem.as_str().unwrap(), expected);
    }
    assert_contains(
        &report["warnings"].to_string(),
        "the inputSchema of echo does not say",
    );
    let rule = report["servers"][0]["tools"][0]["rule"].as_str().unwrap();
    assert_contains(rule, r#"restrict[1]: text must be "a", else deny"#);
}
