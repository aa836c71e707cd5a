//! `[logins]` that come from the owner's variables and files.

use std::fs;

use serde_json::json;

use super::database::{READY, answer_about_tls, login};
use super::logins::{Agent, GITHUB, NEXT};
use super::signing::{TIME, authorization};
use super::world::{END, KEY, World, sealed};
use crate::support::{Ran, Serve, assert_contains};

/// For an owner who has these variables, and none of the tools.
fn start_with(world: &World, toml: &str, variables: &[(&str, &str)]) -> (Serve, Agent) {
    let mut command = world.command(toml, &["serve"]);
    command.env("PATH", "/none").envs(variables.iter().copied());
    let mut serve = Serve::start(&mut command);
    let agent = Agent::start(world, &mut serve);
    (serve, agent)
}

#[test]
fn a_token_in_a_variable_is_only_for_the_host_that_it_is_meant_for() {
    sealed(|world| {
        let file = format!("{GITHUB}default = 'allow'");
        for (host, requests) in [("docs.test", 0), ("api.test", 1)] {
            let variables = [("GH_HOST", host), ("GH_ENTERPRISE_TOKEN", KEY)];
            let (_serve, mut agent) = start_with(&world, &file, &variables);
            agent.fetch("GET /user", "", "");
            assert_eq!(world.requests(), requests);
        }
        assert_eq!(world.last("authorization"), format!("token {KEY}"));
    });
}

#[test]
fn init_names_the_host_and_the_profile_that_the_owners_variables_choose() {
    sealed(|world| {
        let profiles = "[default]\naws_access_key_id = A\n[dev]\naws_access_key_id = B\n";
        world.scratch.write("../home/.aws/credentials", profiles);
        let mut command = world.scratch.command(&["init"]);
        command.envs([
            ("GITLAB_HOST", "https://api.test/"),
            ("GITLAB_TOKEN", KEY),
            ("GH_HOST", "docs.test"),
            ("GH_TOKEN", NEXT),
            ("AWS_DEFAULT_PROFILE", "dev"),
        ]);
        Ran::of(&mut command, "").expect_code(0);
        let written = fs::read_to_string(world.scratch.path("valet.toml")).unwrap();
        for part in [
            "# gh, and git over HTTPS\nallow",
            "# glab, and git over HTTPS\nhost = \"api.test\"",
            "profile = \"dev\"",
        ] {
            assert_contains(&written, part);
        }
    });
}

#[test]
fn a_variable_in_npmrc_stops_neither_the_start_nor_a_forges_tool() {
    sealed(|world| {
        let lines = "//api.test/npm/:_authToken=${GITLAB_TOKEN}\n//${MIRROR}/:_authToken=made-up\n";
        world.scratch.write("../home/.npmrc", lines);
        let file = "logins.gitlab = { host = 'api.test', default = 'allow' }\n\
                    logins.npm.default = 'allow'";
        let (_serve, mut agent) = start_with(&world, file, &[("GITLAB_TOKEN", KEY)]);
        assert!(agent.env("GITLAB_TOKEN").starts_with("glpat-"));
        let npmrc = fs::read_to_string(agent.env("NPM_CONFIG_USERCONFIG")).unwrap();
        assert_contains(&npmrc, "//api.test/npm/:_authToken=npm_");
        assert!(!npmrc.contains("made-up"));
    });
}

#[test]
fn a_session_token_of_aws_is_read_again_when_it_may_have_expired() {
    sealed(|world| {
        let (sender, tokens) = std::sync::mpsc::channel();
        world.script(move |head, stream| {
            let token = head.header("x-amz-security-token").unwrap();
            sender.send(token.to_owned()).unwrap();
            write!(
                stream,
                "HTTP/1.1 400 Expired\r\nContent-Length: 5\r\n\r\n{END}"
            )
            .unwrap();
        });
        let file = "logins.aws = { host = 'api.test:9443', default = 'allow' }";
        let (_serve, mut agent) = start_with(&world, file, &[]);
        let given = fs::read_to_string(agent.env("AWS_SHARED_CREDENTIALS_FILE")).unwrap();
        let signed = authorization(given.split_whitespace().last().unwrap(), "/a", TIME);
        for token in ["the-first-token", "the-second-token"] {
            let profile = format!(
                "[default]\naws_access_key_id = ID\naws_secret_access_key = {KEY}\n\
                 aws_session_token = {token}\n"
            );
            world.scratch.write("../home/.aws/credentials", profile);
            agent.call("open", json!({"to": "api.test:9443", "tls": "api.test"}));
            agent.write(format!(
                "GET /a HTTP/1.1\r\nHost: api.test\r\nX-Amz-Date: {TIME}\r\n\
                 Authorization: {signed}\r\nConnection: close\r\n\r\n"
            ));
            assert_contains(&agent.read(END), "400");
            assert_eq!(tokens.try_recv().unwrap(), token);
        }
    });
}

#[test]
fn each_database_of_pgpass_has_tls_as_it_offers_and_as_the_owner_asks() {
    sealed(|world| {
        answer_about_tls(6432, b"S");
        answer_about_tls(7432, b"N");
        let lines = format!("db.test:6432:*:me:{KEY}\ndb.test:7432:*:me:{KEY}\n");
        world.scratch.write("../home/.pgpass", lines);
        let file = "logins.postgres.default = 'allow'";
        let (_serve, mut agent) = start_with(&world, file, &[]);
        for (to, answer) in [("db.test:6432", "S"), ("db.test:7432", "N")] {
            agent.call("open", json!({"to": to}));
            agent.write(b"\0\0\0\x08\x04\xd2\x16\x2f");
            assert_eq!(agent.read(answer), answer);
        }

        let (_serve, mut agent) = start_with(&world, file, &[("PGSSLMODE", "verify-full")]);
        agent.call("open", json!({"to": "db.test:7432"}));
        agent.write(login("user me", "the agent's own"));
        assert_contains(&agent.read(READY), "offers no TLS");
    });
}
