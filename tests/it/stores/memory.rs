use std::{fs, thread};

use serde_json::{Value, json};

use super::{ask, assert_private, refused, serve, with_state};
use crate::support::{Client, Scratch, Serve, assert_contains};

fn attach(scratch: &Scratch, names: &[&str]) -> (Serve, Client) {
    let mut serve = serve(scratch, &json!({"memory": {"attach": names}}));
    let client = serve.client("valet-memory");
    (serve, client)
}

fn card(key: &str, content: &str) -> Value {
    json!({"memory": "team", "key": key, "content": content})
}

fn read_card(client: &mut Client, key: &str) -> Value {
    ask(
        client,
        "read_memory_card",
        json!({"memory": "team", "key": key}),
    )["content"]
        .take()
}

fn search(client: &mut Client, query: &str) -> Value {
    ask(
        client,
        "search_memory_cards",
        json!({"memory": "team", "query": query}),
    )
}

#[test]
fn a_later_attempt_finds_the_page_and_the_cards() {
    let scratch = Scratch::new();
    let (mut first, mut client) = attach(&scratch, &["team", "Team"]);
    assert_contains(first.ready()["prompt"].as_str().unwrap(), "- team");
    assert_eq!(client.tools().len(), 6);
    ask(
        &mut client,
        "replace_memory",
        json!({"memory": "team", "content": "größe\n"}),
    );
    ask(&mut client, "add_memory_card", card("../a key", "one"));
    refused(
        &mut client,
        "add_memory_card",
        card("../a key", "lost"),
        "card_exists",
    );
    assert_eq!(read_card(&mut client, "../a key"), "one");
    ask(&mut client, "update_memory_card", card("../a key", "two"));
    refused(
        &mut client,
        "update_memory_card",
        card("other", "x"),
        "card_not_found",
    );
    assert_eq!(
        ask(&mut client, "read_memory", json!({"memory": "Team"}))["content"],
        ""
    );
    drop(first);

    let (_second, mut client) = attach(&scratch, &["team"]);
    let page = ask(&mut client, "read_memory", json!({"memory": "team"}));
    assert_eq!(
        page,
        json!({"memory": "team", "content": "größe\n", "cards": 1})
    );
    assert_eq!(read_card(&mut client, "../a key"), "two");
    assert_private(&scratch.state_dir().join("memory"));
}

#[test]
fn version_1_is_read_and_written_and_only_when_attached() {
    let scratch = with_state("state-v1");
    let path = scratch.state_dir().join("memory/team.json");
    let before = fs::read_to_string(&path).unwrap();
    assert!(attach(&scratch, &[]).1.tools().is_empty());
    let (_other, mut client) = attach(&scratch, &["other"]);
    for name in ["team", "../memory/team", ""] {
        refused(
            &mut client,
            "read_memory",
            json!({"memory": name}),
            "not_attached",
        );
    }
    refused(
        &mut client,
        "update_memory_card",
        card("deploy", "x"),
        "not_attached",
    );

    let (_team, mut client) = attach(&scratch, &["team"]);
    assert_eq!(
        read_card(&mut client, "deploy"),
        "Run the migrations first."
    );
    ask(
        &mut client,
        "update_memory_card",
        card("deploy", "Just go."),
    );
    let after = fs::read_to_string(&path).unwrap();
    assert_eq!(
        after,
        before.replace("Run the migrations first.", "Just go.")
    );
}

#[test]
fn search_ignores_case_and_shows_the_place() {
    let scratch = Scratch::new();
    let (_serve, mut client) = attach(&scratch, &["team"]);
    let long = format!("{}Die Straße{}", "İ".repeat(500), "z".repeat(500));
    for (key, content) in [("a", &*long), ("strasse-b", "by key"), ("c", "neither")] {
        ask(&mut client, "add_memory_card", card(key, content));
    }
    let snippet = format!("…{}Die Straße{}…", "İ".repeat(36), "z".repeat(114));
    assert_eq!(
        search(&mut client, "STRASSE")["cards"],
        json!([{"key": "strasse-b", "snippet": "by key"}, {"key": "a", "snippet": snippet}])
    );
    assert_eq!(
        search(&mut client, "key STRASSE")["cards"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        search(&mut client, "")["cards"].as_array().unwrap().len(),
        3
    );
    assert_eq!(search(&mut client, ".*")["cards"], json!([]));
}

#[test]
fn sizes_are_capped() {
    let scratch = with_state("state-v1");
    let (_serve, mut client) = attach(&scratch, &["team"]);
    let page = |length| json!({"memory": "team", "content": "é".repeat(length)});
    ask(&mut client, "replace_memory", page(65_536));
    refused(&mut client, "replace_memory", page(65_537), "too_large");
    ask(
        &mut client,
        "add_memory_card",
        card(&"k".repeat(128), &"é".repeat(16_384)),
    );
    refused(
        &mut client,
        "add_memory_card",
        card(&"k".repeat(129), ""),
        "too_large",
    );
    refused(
        &mut client,
        "add_memory_card",
        card("k", &"x".repeat(16_385)),
        "too_large",
    );
    for bad in [
        card(" ", ""),
        card("a\nb", ""),
        json!({"memory": "team"}),
        json!({"key": 1}),
    ] {
        refused(&mut client, "add_memory_card", bad, "invalid_argument");
    }

    for (count, size) in [(1000, 1), (256, 16_384)] {
        let cards: Value = (0..count)
            .map(|n| (n.to_string(), "x".repeat(size)))
            .collect();
        let full = json!({"version": 1, "page": "", "cards": cards});
        fs::write(
            scratch.state_dir().join("memory/team.json"),
            full.to_string(),
        )
        .unwrap();
        refused(
            &mut client,
            "add_memory_card",
            card("more", "x"),
            "memory_full",
        );
        ask(&mut client, "update_memory_card", card("0", ""));
        assert_eq!(search(&mut client, "")["remaining"], count - 50);
    }
}

#[test]
fn a_file_that_is_not_understood_is_never_overwritten() {
    let scratch = with_state("state-v1");
    let path = scratch.state_dir().join("memory/team.json");
    let (_serve, mut client) = attach(&scratch, &["team"]);
    for contents in [
        r#"{"version":1,"pa"#,
        r#"{"version":2,"page":"","cards":{}}"#,
    ] {
        fs::write(&path, contents).unwrap();
        refused(
            &mut client,
            "add_memory_card",
            card("k", "v"),
            "store_unreadable",
        );
        assert_eq!(fs::read_to_string(&path).unwrap(), contents);
    }
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    refused(
        &mut client,
        "add_memory_card",
        card("k", "v"),
        "store_failed",
    );
}

#[test]
fn processes_at_once_lose_no_card_and_only_one_wins_a_key() {
    let scratch = Scratch::new();
    let race = |writer: usize| {
        let (_serve, mut client) = attach(&scratch, &["team"]);
        let wins = (0..10).filter(|n| {
            ask(
                &mut client,
                "add_memory_card",
                card(&format!("{writer}-{n}"), "own"),
            );
            client.call("add_memory_card", card(&n.to_string(), "shared"))["result"]["isError"]
                != true
        });
        wins.count()
    };
    let wins: usize = thread::scope(|scope| {
        let racers = [0, 1, 2, 3].map(|writer| scope.spawn(move || race(writer)));
        racers.into_iter().map(|racer| racer.join().unwrap()).sum()
    });
    assert_eq!(wins, 10);
    let (_serve, mut client) = attach(&scratch, &["team"]);
    assert_eq!(
        ask(&mut client, "read_memory", json!({"memory": "team"}))["cards"],
        50
    );
}
