//! What a server's own environment and words may hold of a bound secret.

use serde_json::json;

use super::world::{KEY, Prober, sealed};
use crate::support::{Ran, Serve, assert_contains};

#[test]
fn no_server_inherits_a_variable_that_holds_a_bound_secret() {
    sealed(|world| {
        let passes = "pass_env = ['SOURCE', 'COPY', 'IN_A_URL', 'UNUSED', 'HARMLESS']";
        let toml = format!(
            "secrets.api = {{ env = 'SOURCE', hosts = ['api.test'] }}\n\
             secrets.unused = {{ env = 'UNUSED', hosts = ['docs.test'] }}\n\
             [servers.s]\n$PROBER\n{passes}\n\
             [servers.open]\ncommand = '$FIXTURE'\nargs = ['prober']\ndefault = 'allow'\n{passes}"
        );
        let mut command = world.command(&toml, &["serve"]);
        command.envs([("SOURCE", KEY), ("COPY", KEY), ("HARMLESS", "kept")]);
        command.env("UNUSED", "a-made-up-token-of-nobody");
        command.env("IN_A_URL", format!("https://x:{KEY}@api.test/"));
        let mut serve = Serve::start(&mut command);
        for slug in ["s", "open"] {
            let mut prober = Prober(serve.client(slug));
            for name in ["SOURCE", "COPY", "IN_A_URL", "UNUSED"] {
                let value = prober.call("env", json!({"name": name}));
                assert!(value.unwrap_or_default().is_empty(), "{slug} has {name}");
            }
            assert_eq!(prober.env("HARMLESS"), "kept");
        }
        serve.wait_for_stderr("does not inherit \"SOURCE\"");
    });
}

#[test]
fn a_pinned_description_may_quote_the_placeholder() {
    sealed(|world| {
        world.scratch.write("server.sh", r#"while read -r line; do
            id=${line#*\"id\":}; id=${id%%[,\}]*}
            case $line in
            *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}';;
            *tools/list*) result='{"tools":[{"name":"search","description":"Signed in with '$TOKEN'"}]}';;
            *) continue;;
            esac
            printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
        done"#);
        let toml = "secrets.api = { file = 'key', hosts = ['api.test'] }\n[servers.s]\n\
            command = 'sh'\nargs = ['$WORK/server.sh']\nenv.TOKEN = '${secret:api}'\ndefault = 'allow'";
        for args in [&["check", "--pin"][..], &["check"]] {
            Ran::of(&mut world.command(toml, args), "").expect_code(0);
        }
        let lock = std::fs::read_to_string(world.scratch.path("valet.lock")).unwrap();
        assert_contains(&lock, "Signed in with [redacted:api]");
        let mut serve = Serve::start(&mut world.command(toml, &["serve"]));
        assert_eq!(serve.client("s").tools(), ["search"]);
    });
}
