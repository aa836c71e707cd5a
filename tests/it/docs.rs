//! The manual's attempt files, run through the real binary.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{BINARY, Ran, Scratch, fixture};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let folders = [root().to_owned(), root().join("docs")];
    let files = folders
        .iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let paths = files.map(|file| file.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect()
}

/// Each fenced block's info string and text.
pub fn blocks(page: &str) -> Vec<(&str, String)> {
    let mut lines = page.lines();
    let mut blocks = Vec::new();
    while let Some(info) = lines.find_map(|line| line.trim_start().strip_prefix("```")) {
        let body = lines.by_ref().take_while(|line| line.trim() != "```");
        blocks.push((info, body.map(|line| format!("{line}\n")).collect()));
    }
    blocks
}

/// A `toml` block is an attempt file; fence any other TOML with a word after `toml`.
#[test]
fn every_attempt_file_plans_without_a_warning() {
    let mut planned = 0;
    for page in pages() {
        let json_too = page.ends_with("attempt-file.md") || page.ends_with("grants.md");
        for (info, text) in blocks(&fs::read_to_string(&page).unwrap()) {
            if info == "toml" || info == "json" && json_too {
                let (scratch, name) = (Scratch::new(), format!("valet.{info}"));
                scratch.write(&name, &text);
                let ran = scratch.run(&["plan", "-c", &name]);
                assert_eq!(
                    (ran.code, ran.stderr.as_str()),
                    (Some(0), ""),
                    "{}:\n{text}",
                    page.display()
                );
                planned += 1;
            }
        }
    }
    assert!(planned >= 7, "only {planned} examples were found");
}

#[test]
fn each_plan_shown_is_what_the_file_before_it_gives() {
    let page = read("docs/grants.md");
    let mut compared = 0;
    for pair in blocks(&page).windows(2) {
        let [(format, file), ("console", session)] = pair else {
            continue;
        };
        let (command, shown) = session.split_once('\n').unwrap();
        let args: Vec<&str> = command
            .strip_prefix("$ mcp-valet ")
            .unwrap()
            .split(' ')
            .collect();
        let scratch = Scratch::new();
        scratch.write(&format!("valet.{format}"), file);
        assert_eq!(scratch.run(&args).expect_code(0).stdout, shown);
        compared += 1;
    }
    assert_eq!(compared, page.matches("$ mcp-valet").count());
}

/// Whether `printed` is what the manual has `shown`, where `…` stands for any text.
fn fits(shown: &str, printed: &str) -> bool {
    let shown = shown.replace("…\n", "…");
    let pattern = glob::Pattern::escape(shown.trim_end()).replace('…', "*");
    glob::Pattern::new(&pattern)
        .unwrap()
        .matches(printed.trim_end())
}

/// Follows each page from top to bottom. A `toml` block becomes `valet.toml`, and a block whose
/// language is followed by a name becomes that file. `tracker-mcp` is the test server.
#[test]
fn each_command_of_a_task_prints_what_its_page_shows() {
    for page in ["commands", "init", "memory", "pins", "secrets"] {
        let scratch = Scratch::new();
        let bin = scratch.root().join("bin");
        fs::create_dir(&bin).unwrap();
        symlink(BINARY, bin.join("mcp-valet")).unwrap();
        symlink(fixture(), bin.join("tracker-mcp")).unwrap();
        let run = |line: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-c", line]).current_dir(scratch.work());
            shell.env_clear().env("HOME", scratch.root().join("home"));
            shell.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
            let printed = Ran::of(&mut shell, "").expect_code(0).stdout;
            printed.replace(&scratch.expand("$WORK"), "/home/me/shop")
        };
        let mut commands = 0;
        for (info, text) in blocks(&read(&format!("docs/{page}.md"))) {
            match info.split_once(' ') {
                Some((_, name)) => drop(scratch.write(name, text)),
                None if info == "toml" => drop(scratch.write("valet.toml", text)),
                None => {
                    for step in format!("\n{text}").split("\n$ ").skip(1) {
                        let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
                        let printed = run(line);
                        assert!(fits(shown, &printed), "{page}.md: {line}\n{printed}");
                        commands += 1;
                    }
                }
            }
        }
        assert!(commands > 0, "{page}.md has no command");
    }
}

#[test]
fn every_key_of_the_schema_is_in_the_manual() {
    fn keys<'a>(schema: &'a Value, found: &mut Vec<&'a str>) {
        let properties = schema["properties"].as_object().into_iter().flatten();
        found.extend(properties.map(|(key, _)| key.as_str()));
        let objects = schema
            .as_object()
            .into_iter()
            .flat_map(|object| object.values());
        objects
            .chain(schema.as_array().into_iter().flatten())
            .for_each(|inner| keys(inner, found));
    }
    let schema = Scratch::new().run(&["schema"]).expect_code(0).json();
    let manual = read("docs/attempt-file.md") + &read("docs/grants.md");
    let manual = manual + &read("docs/restrictions.md");
    let mut found = Vec::new();
    keys(&schema, &mut found);
    assert!(found.contains(&"call_timeout_seconds"));
    found.retain(|key| {
        !manual.contains(&format!("`{key}`")) && !manual.contains(&format!("`{key}."))
    });
    assert_eq!(found, [""; 0]);
}
