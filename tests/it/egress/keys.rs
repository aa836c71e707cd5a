//! The keys themselves: mistakes in them, and hosts that cannot enforce them.

use serde_json::json;

use crate::support::hosts::{ANY_SOCKETS, Host, Site};
use crate::support::{Ran, Scratch, assert_contains};

/// Its Landlock has no rules for TCP.
const OLD_KERNEL: &str = "export MCP_VALET_LANDLOCK_ABI=3";
const SERVER: &str = "[servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'\n";

#[test]
fn each_mistake_is_refused_with_its_place_and_its_fix() {
    let network = |entry: &str| format!("{SERVER}network = ['a.test', '{entry}']");
    let hosts = |list: &str| format!("secrets.k = {{ env = 'K', hosts = {list} }}\n");
    let remote = |entry: &str, url: &str| {
        let server =
            format!("[servers.r]\nurl = '{url}'\nheaders.A = '${{secret:k}}'\ndefault = 'allow'");
        hosts(&format!("['{entry}']")) + &server
    };
    for (toml, place, fix) in [
        (network("https://a.test"), "network[1]", "without a scheme"),
        (network("a.test/v1"), "network[1]", "no path or range"),
        (network("a.test:0"), "network[1]", "1 to 65535"),
        (network("a.*.test"), "network[1]", "*.domain"),
        (network("::1"), "network[1]", "in brackets"),
        (network("127.1"), "network[1]", "expected a name"),
        (network(""), "network[1]", "expected a name"),
        (
            "agent.ports = [3000]".into(),
            "agent.ports",
            "`network = []`",
        ),
        (
            "agent.other_hosts = 'deny'".into(),
            "agent.other_hosts",
            "`network = []`",
        ),
        (
            "agent = { network = [], other_hosts = 'allow' }".into(),
            "other_hosts",
            "confirm",
        ),
        (
            "agent = { network = [], ports = [1, 65536] }".into(),
            "ports[1]",
            "1 to 65535",
        ),
        (hosts("[]"), "secrets.k.hosts", "name its hosts"),
        (hosts("'ask', field = ''"), "secrets.k.field", "api_key"),
        (
            hosts("'ask', field = 'k', sign = 'aws'"),
            "secrets.k.field",
            "never sent",
        ),
        (hosts("'ask', sign = 'gcp'"), "secrets.k.sign", "aws"),
        (hosts("true"), "secrets.k.hosts", "a list"),
        (
            "secrets.k = { env = 'K', field = 'key' }".into(),
            "secrets.k.field",
            "`hosts` too",
        ),
        (
            remote("ask", "https://a.test/mcp"),
            "secrets.k.hosts",
            "no entry covers",
        ),
        (hosts("['get a.test']"), "hosts[0]", "in capitals"),
        (hosts("['a.test/repos/*']"), "hosts[0]", "plain prefix"),
        (
            "bearer = { env = 'B', hosts = ['a.test'] }".into(),
            "bearer.hosts",
            "remove",
        ),
        (
            "secrets.k.env = 'K'\nagent.env.T = '${secret:k}'".into(),
            "agent.env.T",
            "give it `hosts`",
        ),
        (
            hosts("['a.test']") + "agent.env.T = '${secret_file:k}'",
            "agent.env.T",
            "${secret:NAME}",
        ),
        (
            "agent.env.MCP_VALET_BEARER = 'x'".into(),
            "agent.env",
            "itself",
        ),
        (
            "[servers.r]\nurl = 'https://a.test'\nnetwork = []".into(),
            "servers.r.network",
            "`command`",
        ),
        (
            format!("{SERVER}ca_file = 'ca.pem'"),
            "servers.s.ca_file",
            "`network`",
        ),
        (
            remote("a.test", "https://b.test/mcp"),
            "secrets.k.hosts",
            "no entry covers",
        ),
        (
            remote("a.test/mcp", "https://a.test/mcp2"),
            "secrets.k.hosts",
            "no entry covers",
        ),
        (
            remote("a.test/mcp", "https://a.test/mcp/../x"),
            "secrets.k.hosts",
            "no entry covers",
        ),
        (
            remote("GET a.test", "https://a.test/mcp"),
            "secrets.k.hosts",
            "no method",
        ),
        (
            remote("localhost:8", "http://localhost:8/"),
            "secrets.k.hosts",
            "https://",
        ),
    ] {
        let scratch = Scratch::new();
        scratch.attempt(&toml);
        let ran = scratch.run(&["plan"]);
        assert_ne!(ran.code, Some(0), "{toml}");
        assert_contains(&ran.stderr, place);
        assert_contains(&ran.stderr, fix);
    }
    let scratch = Scratch::new();
    scratch.attempt(&remote("*.test/mcp", "https://A.test/mcp/v1"));
    scratch.run(&["plan"]).expect_code(0);
}

#[test]
fn a_rows_network_has_it_hosted_wherever_it_stands() {
    let hosted = |beside: Option<[&str; 0]>, inside, agent: Option<[&str; 0]>| {
        let config = json!({"command": "$FIXTURE", "network": inside});
        let row = json!({"slug": "s", "transport": "stdio", "config": config, "network": beside});
        let scratch = Scratch::new();
        let snapshot = crate::support::snapshot(&[("s", json!({"*": "allow"}))]);
        scratch.attempt_json(
            &json!({"servers": [row], "grant_snapshot": snapshot, "agent": {"network": agent}}),
        );
        let plan = scratch
            .run(&["plan", "-c", "valet.json", "--json"])
            .expect_code(0)
            .json();
        plan["evidence"]["granted"][0]["runner_hosted"]
            .as_bool()
            .unwrap()
    };
    assert!(!hosted(None, json!(null), None) && hosted(None, json!([]), None));
    assert!(hosted(Some([]), json!(null), None) && hosted(None, json!(null), Some([])));
}

#[test]
fn where_it_cannot_be_enforced_nothing_starts() {
    let Some(refusing) = Site::new(Host::Refusing) else {
        return;
    };
    let bound = format!(
        "secrets.k = {{ command = ['touch', '$WORK/read'], hosts = ['a.test'] }}\n{SERVER}env.K = '${{secret:k}}'"
    );
    let limited = "cannot be limited";
    let switched_off = Site::new(Host::User).unwrap();
    let off = "agent.isolation = 'none'\n";
    for (toml, words, too_old) in [
        (format!("{SERVER}network = []"), limited, Some(&refusing)),
        ("agent.network = []".into(), limited, Some(&refusing)),
        (bound, "cannot be given a placeholder", None),
    ] {
        for (site, first) in too_old
            .map(|site| (site, ANY_SOCKETS))
            .into_iter()
            .chain([(&switched_off, off)])
        {
            site.attempt(&format!("{first}{toml}"));
            let shell = |script| site.shell(&format!("{OLD_KERNEL}; exec $VALET {script}"));
            let ran = Ran::of(&mut shell("run -- touch ran"), "").expect_code(125);
            assert_contains(&ran.stderr, words);
            let ran = Ran::of(&mut shell("check"), "").expect_code(1);
            assert_contains(&ran.stdout, words);
            let mut serve = crate::support::Serve::start(&mut shell("serve"));
            assert_eq!(serve.event("error")["code"], "isolation_unavailable");
            assert!(!site.scratch.path("ran").exists() && !site.scratch.path("read").exists());
        }
    }
}

#[test]
fn run_and_check_say_that_egress_allow_list_enforces_nothing() {
    let scratch = Scratch::new();
    scratch.attempt("egress_allow_list = ['a.test']");
    assert_contains(
        &scratch.run(&["run", "--", "true"]).stderr,
        "alone enforces nothing",
    );
    assert_contains(&scratch.run(&["check"]).stdout, "alone enforces nothing");
}

#[test]
fn demo_says_what_this_host_cannot_show_and_shows_the_rest() {
    if let Some(site) = Site::new(Host::Refusing) {
        let shown = Ran::of(&mut site.shell(&format!("{OLD_KERNEL}; $VALET demo")), "")
            .expect_code(0)
            .stdout;
        assert_contains(&shown, "cannot be shown: this host refuses user namespaces");
        assert_contains(&shown, "Bearer [redacted:tracker]");
    }
}
