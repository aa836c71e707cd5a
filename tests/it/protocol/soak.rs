//! 100,000 calls, with kills and disconnects among them.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::{assert_works, memory};
use crate::support::{Client, Scratch, Serve, cannot_run, text_of, wait_until};

const CLIENTS: usize = 8;

/// Makes `count` calls on each client, and returns how many a dying server failed.
fn load(clients: &[Client], count: usize) -> usize {
    let failed = AtomicUsize::new(0);
    let calls = |number: usize, mut client: Client| {
        for call in 0..count {
            let text = format!("{number}/{call}");
            let arguments = json!({"text": text});
            let answer = match call % 500 {
                _ if number == 0 && call % 2500 == 1234 => client.call("crash", json!({})),
                100 => client.begin_call("progress", arguments).response().answer(),
                200 => {
                    drop(client.begin_call("echo", arguments));
                    continue;
                }
                300 => {
                    let mut held = client.begin_call("hold", json!({})).response();
                    client.notify(
                        "notifications/cancelled",
                        json!({"requestId": client.last_id()}),
                    );
                    assert!(held.answer()["error"].is_object());
                    continue;
                }
                400 => {
                    let mut visitor = client.without("mcp-session-id");
                    visitor.initialize(json!({}));
                    drop(visitor.listen());
                    drop(visitor.begin_call("hold", json!({})).response());
                    visitor.send("DELETE /mcp", "").response();
                    continue;
                }
                _ => client.call("echo", arguments),
            };
            if answer["error"].is_object() {
                assert!(text_of(&answer).contains("exit status 3"), "{answer}");
                failed.fetch_add(1, Ordering::Relaxed);
            } else {
                assert_eq!(text_of(&answer), text);
            }
        }
    };
    std::thread::scope(|scope| {
        for (number, client) in clients.iter().cloned().enumerate() {
            scope.spawn(move || calls(number, client));
        }
    });
    failed.into_inner()
}

/// Only root may look, since the process is not dumpable.
fn descriptors(serve: &Serve) -> Option<usize> {
    let folder = format!("/proc/{}/fd", serve.pid());
    let listed = std::fs::read_dir(&folder).map(Iterator::count).ok();
    // Since Linux 6.2 the folder's size is the count, which anyone may read.
    listed.or_else(|| Some(std::fs::metadata(folder).ok()?.len() as usize).filter(|&n| n > 0))
}

#[test]
#[ignore = "takes a minute or more; .ci/run runs it"]
fn no_answer_is_wrong_and_memory_and_descriptors_end_where_they_began() {
    let scratch = Scratch::new();
    scratch.attempt(
        "[servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'\nenv = { T = '${secret:t}' }\n\
         [secrets]\nt = { value = 'a-made-up-value' }\n[limits]\nrestarts = 100",
    );
    let mut serve = scratch.serve();
    let clients = Vec::from_iter((0..CLIENTS).map(|_| serve.client("s")));
    // The first answer on a kept connection shows that the earlier ones have been closed.
    let mut probe = clients[0].clone();
    assert_works(&mut probe);
    let idle = descriptors(&serve);
    drop(probe);

    // Buffers and the allocator's arenas reach their working size first.
    load(&clients, 1500);
    let before = memory(&serve, "RssAnon");
    let failed = load(&clients, 100_000 / CLIENTS);
    assert!(
        (5..=5 * CLIENTS).contains(&failed),
        "{failed} calls failed in 5 crashes"
    );

    let after = memory(&serve, "RssAnon");
    // A leak of 11 bytes a call would show.
    assert!(after <= before + 1024, "from {before} KiB to {after} KiB");
    match idle {
        Some(_) => wait_until("the descriptors are closed", || descriptors(&serve) < idle),
        None => cannot_run("counting descriptors takes root or Linux 6.2"),
    }
    serve.finish().expect_code(0);
}
