//! `mcp-valet logs`

use serde_json::json;

use super::{ONE_SERVER, with_state};
use crate::support::{Scratch, assert_contains, wait_until};

#[test]
fn a_live_servers_stderr_is_shown_scrubbed_and_harmless_across_a_rotation() {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "secrets.t.value = 'first-made-up-token'\n{ONE_SERVER}\nargs = ['--stderr-env', 'T']\nenv.T = '${{secret:t}}'\n\
         [servers.other]\ncommand = '$FIXTURE'\nargs = ['--stderr', 'from the other']\ndefault = 'allow'"
    ));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    serve.op(json!({"op": "secret", "name": "t", "value": "second-made-up-token"}));
    for piece in ["split second-ma", "de-up-token \x1b[2J done\n"] {
        client.text("stderr", json!({"text": piece}));
    }
    let shown = || scratch.run(&["logs", "--server", "s"]).stdout;
    wait_until("the line is logged", || shown().contains("done"));
    let shown = shown();
    assert_eq!(shown.matches("[redacted:t]").count(), 3, "{shown}");
    assert!(
        !shown.contains("up-token") && !shown.contains('\x1b') && !shown.contains("other"),
        "{shown}"
    );
    serve.finish();
    assert_contains(
        &scratch.run(&["logs", "--json"]).stdout,
        r#""server":"other","text":"from the other""#,
    );
}

#[test]
fn only_the_end_of_a_flood_is_kept() {
    let scratch = Scratch::new();
    scratch.attempt(ONE_SERVER);
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    for round in 0..4 {
        let mark = format!("round {round}");
        client.text(
            "stderr",
            json!({"bytes": 300_000, "text": format!("\n{mark}\n")}),
        );
        wait_until("it is logged", || {
            scratch.run(&["logs"]).stdout.contains(&mark)
        });
    }
    let shown = scratch.run(&["logs"]).stdout;
    assert!(shown.len() < 600_000 && !shown.contains("round 0"));
}

#[test]
fn format_1_is_read() {
    let shown = with_state("state-v1-chained")
        .run(&["logs"])
        .expect_code(0)
        .stdout;
    assert_eq!(
        shown,
        "09:30:00 github  listening\n09:30:00 github  ready\n"
    );
}
