use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::value::RawValue;

use super::request::MOST_NAMES;
use super::*;

const FORGE: Api = Api::Forge { git: true };
const JSON: &str = "content-type: application/json";
const PUSH: &str = "content-type: application/x-git-receive-pack-request";

/// The names, each read marked with `r:`; or `?` if the request is uncertain.
fn names(api: Api, line: &str, headers: &str, body: impl AsRef<[u8]>) -> String {
    let (method, url) = line.split_once(' ').unwrap();
    let mut head = hyper::Request::builder().method(method).uri(url);
    for (name, value) in headers.lines().filter_map(|line| line.split_once(": ")) {
        head = head.header(name, value);
    }
    let head = head.body(()).unwrap().into_parts().0;
    let request = Request {
        host: head.uri.host().unwrap_or("example.com"),
        head: &head,
        overridden: false,
        body: body.as_ref(),
        body_is_whole: true,
    };
    let Ok(classed) = classify(api, request) else {
        return "?".into();
    };
    let names = classed.names.iter().map(|named| {
        serde_json::from_str::<&RawValue>(&named.arguments).unwrap();
        format!("{}{}", if named.is_read { "r:" } else { "" }, named.name)
    });
    Vec::from_iter(names).join(", ")
}

fn graphql(query: &str) -> String {
    let body = serde_json::json!({"query": query}).to_string();
    names(FORGE, "POST /graphql", JSON, body)
}

fn packets(lines: &[String]) -> String {
    let packets = lines.iter().map(|it| format!("{:04x}{it}", it.len() + 4));
    String::from_iter(packets) + "0000"
}

#[test]
fn a_path_has_one_name_however_it_is_spelt() {
    for path in [
        "/repos/acme/api",
        "/repos/ACME/%61pi/",
        "//repos/acme%2Fapi?x",
    ] {
        let line = format!("DELETE https://h{path}");
        assert_eq!(names(FORGE, &line, "", ""), "DELETE /repos/acme/api");
    }
    for (line, headers, body) in [
        ("DELETE /repos/x/../acme/api", "", ""),
        ("DELETE /repos/acme/%2561pi", "", ""),
        ("delete /repos/acme/api", "", ""),
        ("GET /repos/acme/api", "", "x"),
        ("GET /cable", "upgrade: websocket", ""),
        ("POST /repos/acme/api", "", "a=1&%5Fmethod=DELETE"),
        ("POST /repos/acme/api", "", "a=1;_method=DELETE"),
        (
            "POST /a",
            "content-type: multipart/mixed",
            r#"name="_m\ethod""#,
        ),
        ("DELETE /repos%5Cacme/api", "", ""),
        (
            "POST /a",
            "content-type: multipart/mixed",
            "name=\"_method\"",
        ),
    ] {
        assert_eq!(names(FORGE, line, headers, body), "?", "{line}");
    }
}

#[test]
fn graphql_is_named_by_every_top_level_field() {
    assert_eq!(graphql("{ viewer { login } }"), "r:query viewer");
    assert_eq!(
        graphql("query A { a } mutation B { viewer: b ... { c } ...F } fragment F on M { d ...F }"),
        "mutation b, mutation c, mutation d, r:query a"
    );
    assert_eq!(graphql("subscription { a }"), "subscription a");
    let deep = "{a".repeat(5000) + &"}".repeat(5000);
    let list = format!("{{a(b:{}{})}}", "[".repeat(50_000), "]".repeat(50_000));
    let long = format!("{{a}}{}", " ".repeat(256 << 10));
    for query in [
        "",
        "{ a } mutation {",
        "{ ...F }",
        "{ ...F } fragment F on Q { a } fragment F on Q { b }",
        "type A { a: B }",
        "#\r{ a(b: \"\"\"\nmutation { c } #\"\"\") }",
        "{ a(b: \"\"\"\\\\\"\"\") } mutation { c } #\"\"\") }",
        r#"{ a(b: ["""x"""" ]) } mutation { c } #"]) }"#,
        &deep,
        &list,
        &long,
    ] {
        assert_eq!(graphql(query), "?", "{query:.80}");
    }
    let query = r#"{"query":"{a}"}"#;
    for path in ["/api/GraphQL.json/", "/api/glql", "/gitlab/api/graphql"] {
        assert_eq!(
            names(FORGE, &format!("POST {path}"), JSON, query),
            "r:query a"
        );
    }
    for path in [
        "/graphql/graphql-js/archive/main.zip",
        "/repos/acme/graphql",
    ] {
        let line = format!("GET {path}");
        assert_eq!(names(FORGE, &line, "", ""), format!("r:{line}"));
    }
    for (line, headers, body) in [
        ("POST /graphql", JSON, r#"[{"query":"{a}"}]"#),
        ("POST /graphql", JSON, r#"{"query":"{a}","_json":[]}"#),
        (
            "POST /graphql",
            JSON,
            r#"{"query":"{a}","\u0071uery":"mutation{b}"}"#,
        ),
        (
            "POST /graphql",
            JSON,
            r#"{"query":"{a}","variables":{"b":1,"b":2}}"#,
        ),
        ("POST /graphql", JSON, r#"{"query":"{a}"}{}"#),
        (
            "POST /graphql",
            JSON,
            r#"{"query":"{a(b:\"\ud800\u0022)}"}"#,
        ),
        ("POST /graphql", &format!("{JSON}; charset=utf-7"), query),
        ("POST /graphql?query=mutation", JSON, query),
        (
            "POST /graphql",
            "content-type: application/x-www-form-urlencoded",
            query,
        ),
        (
            "POST /graphql",
            &format!("{JSON}\ncontent-encoding: gzip"),
            query,
        ),
        ("GET /api/graphql?query=mutation", "", ""),
    ] {
        assert_eq!(names(FORGE, line, headers, body), "?", "{line} {body}");
    }
}

#[test]
fn only_git_itself_fetches() {
    let fetch = "content-type: application/x-git-upload-pack-request";
    for (path, name) in [
        ("/Acme/api.git", "r:fetch acme/api"),
        ("/acme/api", "r:fetch acme/api"),
        ("/acme/team/api.git", "r:fetch acme/team/api"),
        ("/api/v4/x.git", "?"),
        ("/a/b/-/x.git", "?"),
        ("/acme/%61pi", "?"),
        ("/acme/api.git.git", "?"),
        ("/acme/api/.git", "?"),
    ] {
        let line = format!("POST {path}/git-upload-pack");
        assert_eq!(names(FORGE, &line, fetch, ""), name);
    }
    let push = "POST /acme/api/git-receive-pack";
    assert_eq!(names(FORGE, push, PUSH, "0000"), "r:fetch acme/api");
    assert_eq!(names(FORGE, push, PUSH, "0000PACK"), "?");
    assert_eq!(names(FORGE, push, JSON, "0000"), "?");
    assert_eq!(
        names(FORGE, "POST /acme/%61pi/git-receive-pack", PUSH, "0000"),
        "?"
    );
    let id = "1".repeat(40);
    for command in [
        "push-cert\0".to_owned(),
        format!("{id} {id} HEAD"),
        format!("{id} {id} refs/heads//main"),
    ] {
        assert_eq!(names(FORGE, push, PUSH, packets(&[command])), "?");
    }
    let command = packets(&[format!("{id} {id} refs/heads/a\0\tpush-options")]);
    assert_eq!(
        names(
            FORGE,
            push,
            PUSH,
            command.clone() + &packets(&["ci.variable=A=1".into()])
        ),
        "push acme/api refs/heads/a, push-option acme/api ci.variable"
    );
    assert_eq!(names(Api::Forge { git: false }, push, PUSH, command), "?");
    let many = vec![format!("{id} {id} refs/heads/a"); MOST_NAMES + 1];
    assert_eq!(names(FORGE, push, PUSH, packets(&many)), "?");
}

#[test]
fn npm_reads_with_an_audit_too() {
    let npm = Api::Npm { base: "/npm" };
    let audit = "/-/npm/v1/security/advisories/bulk";
    assert!(names(npm, &format!("POST /npm{audit}"), JSON, "{}").starts_with("r:"));
    assert!(names(npm, &format!("POST /npm/x{audit}"), JSON, "{}").starts_with("POST"));
    assert_eq!(names(npm, "PUT /npm/@a%2fB", JSON, "{}"), "PUT /npm/@a/B");
}

#[test]
fn aws_is_named_by_its_one_action() {
    let form = "content-type: application/x-www-form-urlencoded";
    let target = "content-type: application/x-amz-json-1.0\nx-amz-target: DynamoDB_20120810.Scan";
    let rpc = "smithy-protocol: rpc-v2-cbor\ncontent-type: application/cbor";
    for (service, line, headers, body, name) in [
        ("sts", "POST /", form, "Action=AssumeRole", "sts:AssumeRole"),
        (
            "ec2",
            "GET /?Action=RunInstances",
            "",
            "",
            "ec2:RunInstances",
        ),
        ("dynamodb", "POST /", target, "{}", "dynamodb:Scan"),
        ("m", "POST /service/G/operation/Put", rpc, "", "m:Put"),
        ("lambda", "DELETE /f/x%3A1", "", "", "lambda:DELETE /f/x:1"),
        (
            "s3",
            "DELETE /b/k?Action=List",
            target,
            "",
            "s3:DELETE /b/k",
        ),
        (
            "s3",
            "PUT https://b.s3.s3.x.amazonaws.com/k",
            "",
            "",
            "s3:PUT /b.s3/k",
        ),
        ("s3", "GET https://b.s3.amazonaws.com/", "", "", "s3:GET /b"),
        (
            "s3",
            "PUT /b/k",
            "x-amz-copy-source: c/%6c?versionId=1",
            "",
            "s3:PUT /b/k, s3:GET /c/l",
        ),
        ("s3", "PUT /b/k?X-Amz-Copy-Source=c/l", "", "", "?"),
        (
            "dynamodb",
            "POST /",
            target,
            r#"{"a":"?b&action=c"}"#,
            "dynamodb:Scan",
        ),
        ("sts", "POST /", target, "Action=AssumeRole", "?"),
        ("sts", "POST /?Action=A", form, "Action=B", "?"),
        ("sts", "POST /?Action=A", "", "Action=B", "?"),
        ("sts", "POST /", form, "Action=A&Operation=B", "?"),
        ("lambda", "DELETE /f/x", target, "", "?"),
    ] {
        let is_s3 = service == "s3";
        let api = Api::Aws { service, is_s3 };
        assert_eq!(names(api, line, headers, body), name, "{line} {body}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_ref_of_a_push_is_named_and_a_part_of_them_is_not(
        refs in vec(("refs/heads/[a-zA-Z]{1,8}", any::<bool>()), 1..6),
        cut: prop::sample::Index,
    ) {
        let command = |(name, deletes): &(String, bool)| {
            format!("{} {} {name}", "1".repeat(40), if *deletes { "0" } else { "a" }.repeat(40))
        };
        let mut lines = Vec::from_iter(refs.iter().map(command));
        lines[0] += "\0 report-status";
        let body = packets(&lines);
        let name = |(name, deletes): &(String, bool)| {
            format!("{} acme/api {name}", if *deletes { "delete" } else { "push" })
        };
        let line = "POST /acme/api.git/git-receive-pack";
        let expected = Vec::from_iter(refs.iter().map(name)).join(", ");
        prop_assert_eq!(names(FORGE, line, PUSH, body.clone() + "PACK"), expected);
        prop_assert_eq!(names(FORGE, line, PUSH, &body[..cut.index(body.len())]), "?");
    }

    #[test]
    fn no_text_around_a_mutation_hides_it(
        before in vec(r#"\{a\}|query|[ ,\n]|#x\n|fragment F on Q\{a\}|\{a\(b:"[}# ]*"\)\}"#, 0..5),
        inside in "x|y:x|\\.\\.\\.\\{x\\}|\\.\\.\\. on M\\{x\\}|x @skip\\(if:true\\)",
    ) {
        let named = graphql(&format!("{}\nmutation{{{inside}}}", before.concat()));
        let is_a_querys_name = before.iter().rev().find(|it| it.len() > 3 || *it == "{a}")
            .is_some_and(|it| it == "query");
        prop_assert!(is_a_querys_name || named == "?" || named.starts_with("mutation x"), "{}", named);
    }
}
