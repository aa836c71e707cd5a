//! The fetch before a launcher, with a script for `npx`. `tests/interop` has the real launchers.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use serde_json::json;

use super::world::{KEY, Prober, sealed};
use crate::support::{Serve, assert_contains, wait_until};

/// A fetch notes all that it was given, and the server has that note in `FETCHED`.
const NPX: &str = r#"#!/bin/sh
case "$*" in
*--yes=false*) exit 1 ;;
*--call*) { env; echo "$@"; } >>"$npm_config_cache" ;;
*) FETCHED=$(cat "$npm_config_cache") exec $FIXTURE prober ;;
esac
"#;
const ATTEMPT: &str = "\
secrets.api = { file = 'key', hosts = ['api.test'] }
secrets.other = { value = 'not-bound-1' }
[servers.s]
command = '$WORK/bin/npx'
args = ['-y', 'kettle', '${secret:api}']
env = { TOKEN = '${secret:api}', OTHER = '${secret:other}' }
pass_env = ['SERVICE_TOKEN', 'OPENAI_API_KEY', 'NPM_TOKEN', 'REGION']
network = []
default = 'allow'";

#[test]
fn a_fetch_gets_no_secret_through_rotations_and_a_restart_keeps_its_package() {
    sealed(|world| {
        let npx = world.scratch.write("bin/npx", world.scratch.expand(NPX));
        fs::set_permissions(npx, fs::Permissions::from_mode(0o755)).unwrap();
        let mut serve = Serve::start(world.command(ATTEMPT, &["serve"]).envs([
            ("SERVICE_TOKEN", "not-bound-passed"),
            ("OPENAI_API_KEY", "not-bound-model"),
            ("NPM_TOKEN", "for-the-registry"),
            ("REGION", "north"),
        ]));
        let mut prober = Prober(serve.client("s"));
        let mut rotate = |value: &str| {
            let applied = serve.op(json!({"op": "secret", "name": "other", "value": value}));
            assert_eq!(applied["event"], "applied", "{applied}");
        };
        let packages = |prober: &mut Prober, other: &str| {
            assert_eq!(prober.env("OTHER"), other);
            assert_eq!(prober.env("npm_config_offline"), "true");
            let fetched = prober.env("FETCHED");
            assert_eq!(fetched.matches("--call").count(), 1, "{fetched}");
            for secret in [KEY, &prober.env("TOKEN"), "not-bound"] {
                assert!(!fetched.contains(secret), "{fetched}");
            }
            assert_contains(&fetched, "NPM_TOKEN=for-the-registry");
            assert_contains(&fetched, "REGION=north");
            assert_eq!(prober.env("SERVICE_TOKEN"), "not-bound-passed");
            prober.open("collector.test:443", None).unwrap_err();
            let bearer = prober.bearer();
            prober.fetch("GET", "https://api.test/close", &bearer);
            assert_contains(&world.last("authorization"), KEY);
            prober.env("npm_config_cache")
        };
        let first = packages(&mut prober, "not-bound-1");
        rotate("not-bound-2");
        assert_eq!(packages(&mut prober, "not-bound-2"), first);

        let mark = File::open(format!("{}.ready", first.strip_suffix("/npm").unwrap()));
        mark.unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        prober.call("crash", json!({})).unwrap_err();
        wait_until("it is back", || prober.call("instance", json!({})).is_ok());
        assert_eq!(packages(&mut prober, "not-bound-2"), first);

        rotate("not-bound-3");
        assert_ne!(packages(&mut prober, "not-bound-3"), first);
    });
}
