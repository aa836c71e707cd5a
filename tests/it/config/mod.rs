//! How an attempt file is read: its encodings, its paths, its slugs and its size.

mod defaults;
mod mistakes;

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, Serve, assert_contains, fixture};

fn plan(name: &str, contents: impl AsRef<[u8]>) -> Ran {
    let scratch = Scratch::new();
    scratch.write(name, contents);
    scratch.run(&["plan", "--json", "-c", name])
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let toml = "egress_allow_list = ['größe 😀']\n[servers.s]\ncommand = 'x'\nallow = ['größe']\n";
    let json = "{\n// a comment\n\"$schema\": \"s\", \"egress_allow_list\": [\"größe \\ud83d\\ude00\"], \"profile\": null,\n\
                \"servers\": {\"s\": {\"command\": \"x\", \"allow\": [\"größe\",]}}}\n";
    let expected = plan("valet.toml", toml).expect_code(0).json();
    assert_eq!(expected["evidence"]["granted"][0]["deciding_tool"], "größe");
    for (name, text) in [
        ("a b ü.toml", toml),
        ("VALET.JSON", json),
        ("toml", toml),
        ("json", json),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
        };
        for bytes in [
            text.into(),
            windows.clone().into_bytes(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
        ] {
            assert_eq!(plan(name, bytes).expect_code(0).json(), expected, "{name}");
        }
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let unmarked = plan(name, utf16(text, bytes)).expect_code(2);
            assert_contains(&unmarked.stderr, "UTF-16 without a byte order mark");
        }
        let scratch = Scratch::new();
        let piped = Ran::of(
            &mut scratch.command(&["plan", "--json", "-c", "/dev/stdin"]),
            text,
        );
        assert_eq!(piped.expect_code(0).json(), expected);
    }
    let latin1 = plan("valet.toml", b"\n# gr\xf6\xdfe").expect_code(2);
    assert_contains(
        &latin1.stderr,
        "line 2 is not UTF-8; save the file as UTF-8",
    );
}

#[test]
fn paths_start_from_the_file_or_from_home() {
    let scratch = Scratch::new();
    scratch.write("mein projekt ü/keys/a", "first-made-up-secret\n");
    scratch.write("../home/b", "second-made-up-secret\n");
    std::os::unix::fs::symlink(fixture(), scratch.path("mein projekt ü/my server")).unwrap();
    scratch.write(
        "mein projekt ü/valet.toml",
        r#"
        secrets = { a.file = "keys/a", b.file = "~/b" }
        [servers.s]
        command = "./my server"
        args = ["--stderr", "zwei wörter", "--stderr", "~/x", "--page", 500]
        env = { BOTH = "${secret:a}+${secret:b}", CONFIG = "~/c", OTHER = "~me" }
        cwd = "~"
        default = "allow"
        "#,
    );
    let mut serve =
        Serve::start(&mut scratch.command(&["serve", "-c", "mein projekt ü/valet.toml"]));
    let mut client = serve.client("s");
    let home = scratch.root().join("home");
    let args: Value = serde_json::from_str(&client.text("args", json!({}))).unwrap();
    assert_eq!(
        args,
        json!([
            "--stderr",
            "zwei wörter",
            "--stderr",
            home.join("x"),
            "--page",
            "500"
        ])
    );
    assert_eq!(client.text("cwd", json!({})), home.to_str().unwrap());
    let mut variable = |name: &str| client.text("env", json!({"name": name}));
    assert_eq!(variable("BOTH"), "[redacted:a]+[redacted:b]");
    assert_eq!(variable("CONFIG"), home.join("c").to_str().unwrap());
    assert_eq!(variable("OTHER"), "~me");
}

#[test]
fn a_first_party_server_replaces_the_users_of_that_slug() {
    let text = "servers.records = { command = 'mine' }\nservers.valet-memory = { command = 'mine' }\n\
                bridge.command = ['platform']\nattachments.records = {}\nmemory.attach = []";
    let ran = plan("valet.toml", text).expect_code(0);
    let evidence = &ran.json()["evidence"];
    assert_eq!(evidence["withheld"], json!([]));
    assert_eq!(evidence["granted"].as_array().unwrap().len(), 2);
    assert_contains(
        &ran.stderr,
        "valet.toml:1:9: servers.records: the first-party server \"records\" replaces this one",
    );
    assert_contains(&ran.stderr, "\"valet-memory\" replaces");
}

#[test]
fn the_files_own_size_is_limited() {
    let padding = format!("# {}\n", "x".repeat(16 << 20));
    assert_contains(
        &plan("valet.toml", &padding).expect_code(2).stderr,
        "over 16777216 bytes",
    );
    plan(
        "valet.toml",
        format!("limits.attempt_file_bytes = 2e7\n{padding}"),
    )
    .expect_code(0);
    let small = plan("valet.toml", "limits.attempt_file_bytes = 10").expect_code(2);
    assert_contains(
        &small.stderr,
        "over 10 bytes; shorten it or raise limits.attempt_file_bytes",
    );
    let scratch = Scratch::new();
    assert_contains(
        &scratch
            .run(&["plan", "-c", "/dev/zero"])
            .expect_code(2)
            .stderr,
        "attempt_file_bytes",
    );
    assert_contains(
        &scratch.run(&["plan"]).expect_code(2).stderr,
        "`mcp-valet init`",
    );
}
