//! Restrictions: each test, the schemas, and what holds for any arguments.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::properties::{NAMES, attempts};
use super::*;
use crate::config::Decimal;

/// A machine on which only `/r/out` is a link.
fn links(path: &Path) -> std::io::Result<PathBuf> {
    Ok(match path.strip_prefix("/r/out") {
        Ok(rest) => Path::new("/elsewhere").join(rest),
        Err(_) => path.to_owned(),
    })
}

fn call(policy: &Policy, tool: &str, hints: Hints, arguments: &str, sent: u64) -> Verdict {
    let mut breaches = Vec::new();
    for block in policy.restrictions(tool, hints) {
        breaches.extend(block.breaches(Json::new(arguments.as_bytes()), &links));
        breaches.extend(block.spent(sent));
    }
    policy.lowered(policy.tool(tool, hints), &breaches)
}

fn restricted(args: Value) -> Policy {
    let server = json!({"default": "allow", "restrict": [{"tools": ["t"], "args": args}]});
    policy(server, json!({}))
}

fn passes(policy: &Policy, arguments: &str) -> bool {
    call(policy, "t", Hints::default(), arguments, 0).decision == Allow
}

/// A test of the argument `a`, values that pass, and values that do not.
#[rustfmt::skip]
const CASES: &[(&str, &[&str], &[&str])] = &[
    (r#"["api", 5, true]"#,
        &[r#""api""#, r#""\u0061pi""#, "5", "5.0", "50e-1", "true", r#"["api",5]"#],
        &[r#""API""#, r#""api ""#, r#""api\u0000""#, r#""5""#, r#""true""#, "1", "false", "null", "[]", "{}",
          r#"["api","prod"]"#, r#"[["api"]]"#, r#""[\"api\"]""#, "5.0000000000000000000001", r#""\ud800""#]),
    ("9007199254740992", &["9007199254740992"], &["9007199254740993"]),
    (r#"{"min": 0.1, "max": 500}"#,
        &["0.1", "500", "5e2", "499.99999999999999999999", "[1,2]"],
        &["0.09999999999999999999999", "500.00000000000000000001", "-1", "0", "-0", r#""5""#, "true", "[1,501]",
          "1e400", "1e99999999999999999999999999999999999999999", "1e-99999999999999999999"]),
    (r#"{"max": -1}"#, &["-1", "-10", "-1e400"], &["-0.5", "0"]),
    (r#"{"pattern": ["C09*", "docs/*"]}"#,
        &[r#""C09""#, r#""C09a..b""#, r#""docs/a/b""#],
        &[r#""c09""#, r#""xC09""#, "9", r#""C09\u0000""#, r#""docs/../x""#, r#""C09/%2e%2E/x""#, r#""docs/.\t./x""#, r#""docs/..?""#]),
    (r#"{"host": ["localhost:*", "*.Acme.com", "[::1]:81", "127.0.0.1"]}"#,
        &[r#""http://localhost""#, r#""HTTPS://LocalHost:3000/a@b?c#d""#, r#""https://a.b.acme.com:443/""#, r#""http://[::1]:81/""#,
          r#""http://127.0.0.1?a""#],
        &[r#""http://localhost:x@other.example/""#, r#""http://localhost:1@other.example/""#, r#""http://u@localhost/""#,
          r#""http://localhost\\@other.example/""#, r#""http://other.example\\.acme.com/""#, r#""http://localhost#@other.example/""#,
          r#""http://other.example#.acme.com""#, r#""http://localhost.other.example/""#, r#""https://acme.com/""#, r#""https://xacme.com/""#,
          r#""https://a.acme.com:8443/""#, r#""http://[::1]/""#, r#""file://localhost/etc""#, r#""ws://localhost/""#, r#""localhost:3000""#,
          r#""http:localhost/a://localhost""#, r#""http:///localhost""#, r#""http://local\nhost/""#, r#""http://%6cocalhost/""#,
          r#""http://0177.0.0.1/""#, r#""http://ｌocalhost/""#, r#""http://localhost/ http://other.example/""#, r#""http://other.example;.acme.com/""#]),
    (r#"{"under": "/r"}"#,
        &[r#""/r""#, r#""/r/a b/c..d""#, r#""/r//./a""#],
        &[r#""/rr""#, r#""r/a""#, r#""~/r""#, r#""/r/../x""#, r#""/r/a/../b""#, r#""/r/.. ""#, r#""/r/%2e%2e/x""#, r#""/r/..\\x""#,
          r#""/r/out""#, r#""/r/out/a""#, r#""/r/out ""#, r#""/r/out'""#, r#""/r/out\ufeff""#, r#""/r/out\u0000""#, r#"["/r/a","/x"]"#]),
    (r#"{"absent": true}"#, &[], &["null", "false", r#""""#, "[]"]),
];

fn case(test: &str) -> Policy {
    restricted(json!({"a": serde_json::from_str::<Value>(test).unwrap()}))
}

#[test]
fn each_test_passes_its_values_and_no_others() {
    for (test, good, bad) in CASES {
        let policy = case(test);
        for (values, expected) in [(good, true), (bad, false)] {
            for value in *values {
                let passed = passes(&policy, &format!(r#"{{"a":{value}}}"#));
                assert_eq!(passed, expected, "{test} on {value}");
            }
        }
        for missing in ["", "null", "{}"] {
            assert_eq!(passes(&policy, missing), good.is_empty(), "{test}");
        }
    }
}

#[test]
fn a_dotted_name_reaches_into_objects_and_lists_of_them() {
    let policy = restricted(json!({"f.max_size": {"max": 5, "optional": true}}));
    for (arguments, expected) in [
        (r#"{}"#, true),
        (r#"{"f":{},"F2":1}"#, true),
        (r#"{"f":[{"max_size":5},{}]}"#, true),
        (r#"{"f":[{"max_size":5},{"max_size":6}]}"#, false),
        (r#"{"f":[]}"#, false),
        (r#"{"f":[[{"max_size":6}]]}"#, false),
        (r#"{"f":"{\"max_size\":6}"}"#, false),
        (r#""{\"f\":{\"max_size\":6}}""#, false),
        (r#"[{"f":{}}]"#, false),
        (r#"{"f.max_size":6}"#, false),
        (r#"{"f":{"maxSize":6}}"#, false),
        (r#"{"f":{"max_ſize":6}}"#, false),
        (r#"{"f\u0000\ud800":{"max_size":6}}"#, false),
    ] {
        assert_eq!(passes(&policy, arguments), expected, "{arguments}");
    }
}

#[test]
fn a_block_covers_names_patterns_groups_and_risks() {
    let block =
        json!({"tools": ["odd[1]", "get_*", "group:g", "risk:destructive"], "max_calls": 0});
    let groups = json!({"g": {"tools": ["put"]}, "h": {"tools": ["drop"], "risk": "destructive"}});
    let policy = policy(json!({"restrict": [block]}), json!({"groups": groups}));
    let covers = |tool, hints| !policy.restrictions(tool, hints).is_empty();
    let read = Hints::of_class(Risk::Read);
    assert!(
        ["odd[1]", "get_a", "put", "drop"]
            .iter()
            .all(|tool| covers(tool, read))
    );
    assert!(covers("x", Hints::of_class(Risk::Destructive)) && covers("x", Hints::default()));
    assert!(!covers("x", read) && !covers("x", Hints::of_class(Risk::Write)));
}

#[test]
fn a_condition_is_held_against_the_schema() {
    let schema = json!({"type": "object", "$defs": {
            "file": {"type": "object", "properties": {"path": {"type": "string"}}},
            "loop": {"$ref": "#/$defs/loop"}},
        "properties": {
            "count": {"type": "integer"}, "state": {"type": "string", "enum": ["open"]},
            "name": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "free": {"type": "object"},
            "files": {"type": "array", "items": {"$ref": "#/$defs/file"}}, "loop": {"$ref": "#/$defs/loop"}}});
    let cannot = |taken: &str| Fit::CannotMatch(taken.into());
    for (args, expected) in [
        (json!({"count": {"max": 1}}), Fit::Fits),
        (json!({"count": "5"}), cannot(r#"the type "integer""#)),
        (json!({"count": [1, 1.5]}), cannot(r#"the type "integer""#)),
        (json!({"state": "Open"}), cannot(r#"one of ["open"]"#)),
        (json!({"name": {"pattern": "a*"}}), Fit::Fits),
        (json!({"files.path": {"under": "/r"}}), Fit::Fits),
        (json!({"files.path": true}), cannot(r#"the type "string""#)),
        (json!({"files.name": "a"}), Fit::Lacks(vec!["path".into()])),
        (json!({"count.a": 1}), Fit::Lacks(Vec::new())),
        (json!({"free.a": 1}), Fit::Unknown),
        (json!({"loop.a": 1}), Fit::Unknown),
    ] {
        let policy = restricted(args.clone());
        let condition = &policy.all_restrictions()[0].written.args[0];
        assert_eq!(fit(condition, &schema), expected, "{args}");
    }
}

fn blocks() -> impl Strategy<Value = Value> {
    let tools = select(
        &[
            "*",
            "get_*",
            "drop",
            "group:g",
            "risk:write",
            "risk:destructive",
        ][..],
    );
    let most = proptest::option::of(0..3u64);
    let block = (tools, select(CASES), most, select(&["deny", "confirm"][..]));
    let block = block.prop_map(|(tools, (test, ..), most, otherwise)| {
        let test: Value = serde_json::from_str(test).unwrap();
        json!({"tools": [tools], "args": {"a": test}, "max_calls": most, "otherwise": otherwise})
    });
    proptest::collection::vec(block, 1..3).prop_map(Value::from)
}

fn escaped(text: &str) -> String {
    text.encode_utf16()
        .map(|unit| format!("\\u{unit:04x}"))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_restriction_never_widens(
        (server, top) in attempts(), own in blocks(), profiled in blocks(), answer in any::<Option<bool>>(),
        value in select(CASES.iter().flat_map(|(_, good, bad)| [*good, *bad].concat()).collect::<Vec<_>>()), sent in 0..3u64,
    ) {
        let (mut narrow, mut narrower) = (server.clone(), top.clone());
        narrow["restrict"] = own;
        narrower["profiles"] = json!({"p": {"s": {"restrict": profiled}}});
        narrower["profile"] = "p".into();
        let mut steps = [policy(server, top.clone()), policy(narrow.clone(), top), policy(narrow, narrower)];
        for policy in &mut steps {
            answer.into_iter().for_each(|yes| policy.set_answer(yes));
        }
        let arguments = format!(r#"{{"a":{value}}}"#);
        for (name, hints) in NAMES.iter().flat_map(|name| Risk::ALL.map(|class| (name, Hints::of_class(class)))) {
            let decided = steps.each_ref().map(|policy| call(policy, name, hints, &arguments, sent).decision);
            prop_assert!(decided[0] >= decided[1] && decided[1] >= decided[2], "{name}: {decided:?}");
            // What is listed does not change.
            prop_assert_eq!(steps[0].tool(name, hints).decision, steps[2].tool(name, hints).decision);
        }
    }

    /// The refused value hides behind a passing one, or behind an argument that may be left out.
    #[test]
    fn no_respelling_of_refused_arguments_passes(
        (test, good, bad) in select(CASES), pick in any::<[prop::sample::Index; 2]>(),
        key in select(&["task_id", "Task_ID", "taskId", "task-id", "taſk_id", "tas\u{212a}_id", " task_id", "task_id\0", "task_id\0x"][..]),
        (escapes, decoy, first, nested) in any::<(bool, bool, bool, bool)>(), form in 0..6,
    ) {
        let mut test: Value = serde_json::from_str(test).unwrap();
        if test.is_object() {
            test["optional"] = true.into();
        }
        let policy = restricted(json!({if nested { "o.task_id" } else { "task_id" }: test}));
        let (bad, good) = (*pick[0].get(bad), (!good.is_empty()).then(|| *pick[1].get(good)));
        let value = match (form, Json::new(bad.as_bytes()).string(), good) {
            (1, Some(text), _) => format!("\"{}\"", escaped(&text)),
            (2, _, Some(good)) => format!("[{good}, {bad}]"),
            (3, ..) => format!("[[{bad}]]"),
            (4, ..) => format!(r#"{{"value": {bad}}}"#),
            _ => bad.to_owned(),
        };
        let key = if escapes { format!("\"{}\"", escaped(key)) } else { json!(key).to_string() };
        let mut members = vec![format!("{key} :\n{value}")];
        if let Some(good) = good.filter(|_| decoy) {
            members.insert(usize::from(first), format!(r#""task_id":{good}"#));
        }
        let mut arguments = format!("{{{}}}", members.join(","));
        if form == 5 {
            arguments = json!(arguments).to_string();
        }
        if nested {
            arguments = format!(r#"{{"o":{arguments}}}"#);
        }
        prop_assert!(!passes(&policy, &arguments), "{arguments}");
    }

    #[test]
    fn numbers_compare_as_whole_numbers_do(a in -2000..2000i64, b in -2000..2000i64, base in any::<i64>(), zeros in 0..30usize) {
        for base in [0, i128::from(base) * 1000] {
            let (a, b) = (base + i128::from(a), base + i128::from(b));
            let pad = "0".repeat(zeros);
            for spelt in [format!("{a}.{pad}0"), format!("{a}{pad}E-{zeros}"), format!("{a:e}")] {
                prop_assert_eq!(Decimal::new(&spelt).cmp(&Decimal::new(&b.to_string())), a.cmp(&b), "{}", spelt);
            }
        }
    }
}
