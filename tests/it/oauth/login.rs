//! `login`, `logout` and the `oauth` key.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::Account;
use crate::support::http::Connection;
use crate::support::scratch::spawn_piped;
use crate::support::{Scratch, assert_contains, wait_until};

const CLIENT: &str = "{ client_id = 'mine', client_secret = '${secret:k}' }\n\
    [secrets]\nk = { value = 'LEAK client:secret+%' }";

#[test]
fn the_browser_gets_the_url_alone_and_only_its_redirect_ends_the_login() {
    let account = Account::new("true\n[secrets]\nother = { env = 'OTHER' }");
    let script =
        "#!/bin/sh\nprintf '%s\\n' \"$#\" \"$1\" \"${OTHER-unset}\" > draft && mv draft seen\n";
    let browser = account.scratch.write("my browser; true", script);
    fs::set_permissions(&browser, Permissions::from_mode(0o755)).unwrap();
    let mut command = account.scratch.command(&["login", "s"]);
    let mut login = spawn_piped(command.env("BROWSER", &browser).env("OTHER", "LEAK-other"));
    wait_until("the browser has run", || {
        account.scratch.path("seen").exists()
    });
    let seen = fs::read_to_string(account.scratch.path("seen")).unwrap();
    let ["1", url, "unset"] = Vec::from_iter(seen.lines())[..] else {
        panic!("{seen}")
    };

    let redirect = account.provider.consent(url);
    let address = format!("127.0.0.1:{}", redirect.port().unwrap());
    let _idle = Connection::open(&address);
    let get = |query: &str| {
        let mut connection = Connection::open(&address);
        connection.write(format!(
            "GET /callback?{query} HTTP/1.1\r\nhost: localhost\r\n\r\n"
        ));
        connection.response().status
    };
    assert_eq!(get("code=other&state=other"), 400);
    assert_eq!(get(redirect.query().unwrap()), 200);
    assert_eq!(login.wait(), Some(0));

    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let file = account.file();
    assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700));
    account.assert_works();
}

#[test]
fn without_a_browser_it_prints_the_url_and_goes_on_waiting() {
    let account = Account::new("{ redirect_host = '127.0.0.1' }");
    for browser in ["false", "no-such-browser"] {
        let mut login = spawn_piped(
            account
                .scratch
                .command(&["login", "s"])
                .env("BROWSER", browser),
        );
        drop(login.0.stdin.take());
        let mut stdout = BufReader::new(login.0.stdout.take().unwrap()).lines();
        let redirect = account.provider.consent(&stdout.next().unwrap().unwrap());
        let mut connection = Connection::open(redirect.authority());
        let query = redirect.query().unwrap();
        connection.write(format!(
            "GET /callback?{query} HTTP/1.1\r\nhost: localhost\r\n\r\n"
        ));
        assert_eq!(connection.response().status, 200);
        assert_eq!(login.wait(), Some(0));
    }
    account.assert_works();
}

#[test]
fn a_port_in_use_is_named() {
    let account = Account::new("true");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    account.configure(&format!("{{ redirect_port = {port} }}"));
    assert_contains(
        &account.login().expect_code(1).stderr,
        "oauth.redirect_port",
    );
}

#[test]
fn a_redirect_that_is_not_this_logins_spends_no_code() {
    let account = Account::new("true");
    account.provider.state().issuer =
        json!({"authorization_response_iss_parameter_supported": true});
    for (old, new, words) in [
        ("state=", "state=x", "not the redirect of this login"),
        ("&iss=", "&other=", "by its `iss`"),
        ("&iss=", "&error=LEAK&iss=x", "by its `iss`"),
        (
            "code=",
            "error=access_denied&error_description=%1B[2J",
            "refused the login: access_denied",
        ),
    ] {
        let ran = account
            .login_pasting(|url| url.as_str().replace(old, new))
            .expect_code(1);
        assert_contains(&ran.stderr, words);
        assert!(
            !ran.stderr.contains("LEAK") && !ran.stderr.contains('\x1b'),
            "{ran:?}"
        );
    }
    assert_contains(
        &account
            .login_pasting(|_| String::new())
            .expect_code(1)
            .stderr,
        "stdin ended",
    );
    assert_eq!(account.provider.grants("authorization_code"), 0);
}

#[test]
fn metadata_that_cannot_be_trusted_opens_no_browser() {
    for (of_issuer, change, words) in [
        (
            true,
            json!({"code_challenge_methods_supported": ["plain"]}),
            "PKCE",
        ),
        (
            true,
            json!({"code_challenge_methods_supported": null}),
            "PKCE",
        ),
        (
            true,
            json!({"issuer": "https://other.invalid"}),
            "whose metadata is that of",
        ),
        (
            true,
            json!({"authorization_endpoint": "javascript:alert(1)"}),
            "not an https://",
        ),
        (
            true,
            json!({"token_endpoint": "file:///token"}),
            "not an https://",
        ),
        (
            true,
            json!({"registration_endpoint": null}),
            "set `oauth.client_id`",
        ),
        (
            true,
            json!({"token_endpoint": null}),
            "has no OAuth metadata at",
        ),
        (
            false,
            json!({"resource": "https://other.invalid/mcp"}),
            "which is not its `url`",
        ),
    ] {
        let account = Account::new("true");
        match of_issuer {
            true => account.provider.state().issuer = change,
            false => account.provider.state().resource = change,
        }
        let ran = account.login().expect_code(1);
        assert_contains(&ran.stderr, words);
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn a_token_that_does_not_fit_in_a_header_is_neither_stored_nor_shown() {
    let account = Account::signed_in();
    let before = account.stored();
    for issued in [
        json!({"access_token": "LEAK\r\nx: y"}),
        json!({"token_type": "DPoP"}),
        json!({"access_token": ["LEAK"]}),
    ] {
        account.provider.state().issued = issued;
        let ran = account.login().expect_code(1);
        assert!(
            ran.stderr.contains("cannot be used") && !ran.stderr.contains("LEAK"),
            "{ran:?}"
        );
        assert_eq!(account.stored(), before);
    }
}

#[test]
fn a_server_without_resource_metadata_is_its_own_authorization_server() {
    let account = Account::new("true");
    account.provider.state().resource = json!({"resource": null});
    account.provider.state().issued = json!({"expires_in": "3600", "refresh_token": null});
    assert_contains(
        &account.login().expect_code(0).stderr,
        "gave no refresh token",
    );
    account.assert_works();
}

#[test]
fn a_configured_client_is_bound_to_its_issuer_and_its_secret_is_not_stored() {
    let account = Account::new(CLIENT);
    let provider = &account.provider;
    let refused = account.login().expect_code(1);
    assert_contains(
        &refused.stderr,
        "invalid_client: Some(\"[redacted:k]\") is wrong",
    );

    provider.state().client_secret = Some("LEAK client:secret+%".into());
    account.login().expect_code(0);
    assert_eq!(provider.state().authorizations[1]["client_id"], "mine");
    assert!(!account.stored().to_string().contains("LEAK client"));
    account.age(-1);
    account.assert_works();
    assert_eq!(provider.grants("refresh_token"), 1);

    let other = provider.origin() + "/other";
    provider.state().resource = json!({"authorization_servers": [other]});
    provider.state().issuer = json!({"issuer": other});
    assert_contains(
        &account.login().expect_code(1).stderr,
        "run `mcp-valet logout s`",
    );
    account.scratch.run(&["logout", "s"]).expect_code(0);
    account
        .login_pasting(|url| format!("{url}%2Fother"))
        .expect_code(0);
}

#[test]
fn a_login_belongs_to_one_slug_and_one_address() {
    let account = Account::signed_in();
    let file = fs::read_to_string(account.scratch.path("valet.toml")).unwrap();
    for (old, new) in [("servers.s", "servers.t"), ("127.0.0.1", "localhost")] {
        account.scratch.attempt(&file.replace(old, new));
        let ran = account.scratch.run(&["check"]).expect_code(1);
        assert_contains(&(ran.stdout + &ran.stderr), "wants a login");
    }
    let requests = account.provider.upstream.requests();
    assert!(
        requests
            .iter()
            .all(|request| request.header("authorization").is_empty())
    );
}

#[test]
fn two_queries_are_two_logins_and_one_stored_without_its_query_goes_to_the_first() {
    let account = Account::signed_in();
    let frozen = include_str!("../../../fixtures/oauth-v1/login.json");
    let stored = account.file();
    let file = fs::read_to_string(account.scratch.path("valet.toml")).unwrap();
    let check = |query: &str, secret: &str| {
        let file = file.replace("/mcp'", &format!("/mcp{query}'"));
        account
            .scratch
            .attempt(&format!("secrets.k.value = '{secret}'\n{file}"));
        account.scratch.run(&["check"]).code == Some(0)
    };
    assert!(!check("?tenant=c", "made-up-key-1") && check("", "made-up-key-1"));

    fs::write(
        stored,
        frozen.replace("https://mcp.example", &account.provider.origin()),
    )
    .unwrap();
    account.provider.state().refresh = Some(("LEAK-frozen-refresh".into(), "read".into()));
    account.provider.state().client_secret = Some("LEAK-frozen-client".into());
    assert!(check("?tenant=a", "made-up-key-1"));
    assert!(!check("?tenant=b&key=${secret:k}", "made-up-key-1"));
    account.provider.state().client_secret = None;
    account.login().expect_code(0);
    assert!(check("?tenant=b&key=${secret:k}", "made-up-key-2"));
    account.scratch.run(&["logout", "s"]).expect_code(0);
    assert!(!check("?tenant=b&key=${secret:k}", "made-up-key-2"));
    assert!(check("?tenant=a", "made-up-key-1"));
}

#[test]
fn a_login_at_a_path_with_a_secret_outlasts_a_rotation_but_not_a_logout() {
    let account = Account::new("true");
    let file = fs::read_to_string(account.scratch.path("valet.toml")).unwrap();
    let file = file.replace("/mcp'", "/mcp/${secret:k}'");
    let set_key = |key: &str| {
        let file = format!("secrets.k.value = '{key}'\n{file}");
        account.scratch.attempt(&file);
    };
    set_key("made-up-key-1");
    account.login().expect_code(0);
    set_key("made-up-key-2");
    account.assert_works();
    let ran = account.scratch.run(&["logout", "s"]).expect_code(0);
    assert_contains(&ran.stdout, "Forgot the tokens");
    account.scratch.run(&["check"]).expect_code(1);
}

#[test]
fn the_first_format_of_the_store_opens_and_a_newer_one_is_left_alone() {
    let account = Account::signed_in();
    let (file, provider) = (account.file(), &account.provider);
    let frozen = include_str!("../../../fixtures/oauth-v1/login.json");
    let name = format!("http://127.0.0.1:{}/mcp\n", provider.upstream.port);
    let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
    let digest = String::from_iter(
        digest.as_ref()[..16]
            .iter()
            .map(|byte| format!("{byte:02x}")),
    );
    assert!(file.ends_with(format!("oauth/s-{digest}.json")), "{file:?}");
    fs::write(
        &file,
        frozen.replace("https://mcp.example", &provider.origin()),
    )
    .unwrap();
    provider.state().refresh = Some(("LEAK-frozen-refresh".into(), "read".into()));
    provider.state().client_secret = Some("LEAK-frozen-client".into());
    account.assert_works();
    assert_eq!(provider.state().token_requests[1]["client_id"], "frozen");
    provider.state().client_secret = None;
    account.login().expect_code(0);
    assert_eq!(
        provider.state().authorizations[1]["scope"],
        "read profile write"
    );

    fs::write(&file, "{\"version\": 2}").unwrap();
    assert_contains(
        &account.login().expect_code(1).stderr,
        "only a newer mcp-valet",
    );
    assert_eq!(account.stored(), json!({"version": 2}));
    fs::write(&file, "{\"vers").unwrap();
    account.login().expect_code(0);
    account.assert_works();
}

#[test]
fn mistakes_in_the_key_are_refused_with_their_fix() {
    let scratch = Scratch::new();
    let remote = "url = 'https://mcp.example/mcp'\noauth =";
    for (keys, words) in [
        (
            "command = 'x'\noauth = true".into(),
            "only for a server with a `url`",
        ),
        (format!("{remote} 'yes'"), "true, or a table"),
        (format!("{remote} {{ scope = ['a'] }}"), "scopes"),
        (
            format!("{remote} true\nheaders.authorization = 'x'"),
            "remove one",
        ),
        (
            format!("{remote} {{ client_id = 'a', client_secret = 'LEAK' }}"),
            "write ${secret:NAME}",
        ),
        (
            format!("{remote} {{ client_id = 'a', client_secret = '${{secret:no}}' }}"),
            "client_secret",
        ),
        (
            format!("{remote} {{ client_secret = '${{secret:k}}' }}"),
            "needs the `client_id`",
        ),
        (format!("{remote} {{ client_id = '' }}"), "is empty"),
        (
            format!("{remote} {{ grant = 'client_credentials' }}"),
            "needs `client_id` and",
        ),
        (
            format!("{remote} {{ scopes = ['a b'] }}"),
            "list each one apart",
        ),
        (format!("{remote} {{ redirect_port = 0 }}"), "1 to 65535"),
        (
            format!("{remote} {{ client_metadata_url = 'https://h' }}"),
            "with a path",
        ),
        (
            format!("{remote} {{ issuer = 'auth.example' }}"),
            "a whole URI",
        ),
        (format!("{remote} {{ resource = 1 }}"), "or false"),
        (format!("{remote} {{ resource = '' }}"), "is empty"),
        (
            format!("{remote} {{ redirect_host = '0.0.0.0' }}"),
            "127.0.0.1",
        ),
        (
            format!("{remote} {{ parameters.State = 'x' }}"),
            "decides this parameter itself",
        ),
        (
            format!("{remote} {{ parameters.scope = 'x' }}"),
            "use `oauth.scopes`",
        ),
        (
            format!("{remote} {{ parameters.a = '${{secret:k}}' }}"),
            "a reference cannot be used",
        ),
        (format!("{remote} false"), "set `oauth = true`"),
    ] {
        scratch.attempt(&format!("secrets.k.env = 'K'\n[servers.s]\n{keys}"));
        assert_contains(&scratch.run(&["login", "s"]).expect_code(2).stderr, words);
    }
    assert_contains(
        &scratch.run(&["logout", "t"]).expect_code(2).stderr,
        "no server \"t\"",
    );
}

#[test]
fn in_a_registry_row_the_key_stands_beside_the_slug_or_in_the_config() {
    let scratch = Scratch::new();
    let logout = |beside, inside| {
        let row = json!({"slug": "s", "transport": "streamable_http", "oauth": beside,
            "config": {"url": "https://mcp.example/mcp", "oauth": inside}});
        scratch.attempt_json(&json!({"servers": [row]}));
        scratch.run(&["logout", "s", "-c", "valet.json"])
    };
    logout(json!(true), json!(null)).expect_code(0);
    logout(json!(null), json!(true)).expect_code(0);
    for (beside, inside, said) in [
        (json!(null), json!(null), "does not use OAuth"),
        (json!(null), json!("a platform's own"), "config.oauth"),
        (json!(true), json!(true), "keep one of the two"),
    ] {
        assert_contains(&logout(beside, inside).expect_code(2).stderr, said);
    }
}
