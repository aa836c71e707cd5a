//! What the model holds for values that no command prints.

use std::collections::BTreeMap;

use super::*;
use crate::secret::Secret;

fn parse(toml: &str) -> Config {
    Config::parse(
        "valet.toml",
        toml.as_bytes(),
        Some("/project/valet.toml".into()),
    )
    .unwrap()
}

#[test]
fn the_manual_has_the_default_of_every_limit() {
    let manual = include_str!("../../docs/attempt-file.md");
    let defaults = format!("{:#?}", Limits::default());
    let defaults: Vec<_> = defaults
        .lines()
        .filter_map(|line| line.trim().split_once(": "))
        .collect();
    let schema = schemars::schema_for!(file::LimitKeys).to_value();
    assert_eq!(
        defaults.len(),
        schema["properties"].as_object().unwrap().len()
    );
    for (key, value) in defaults {
        let value: u64 = value.trim_end_matches(',').parse().unwrap();
        let shown = match key.ends_with("_bytes") {
            true if value >= 1 << 20 => format!("{} MiB", value >> 20),
            true => format!("{} KiB", value >> 10),
            false => value.to_string(),
        };
        assert!(
            manual.contains(&format!("| `{key}` | {shown} |")),
            "{key} is {shown}"
        );
    }
}

#[test]
fn a_template_is_filled_in_once() {
    let secrets = BTreeMap::from([("s".into(), Secret::new("${caller:org}".into()))]);
    let caller = BTreeMap::from([
        ("org".into(), "${secret:s}".into()),
        ("none".into(), String::new()),
    ]);
    for (text, expected) in [
        ("", Some("")),
        (
            "a ${secret:s} b ${caller:org}",
            Some("a ${caller:org} b ${secret:s}"),
        ),
        (
            "$${secret:s} $$ ${HOME} ${",
            Some("${secret:s} $$ ${HOME} ${"),
        ),
        ("x${caller:none}", None),
        ("${caller:absent}", None),
    ] {
        let filled = Template::parse(text).unwrap().render(&secrets, &caller);
        assert_eq!(filled.as_ref().map(Secret::expose), expected, "{text}");
    }
}

#[test]
fn the_bridges_command_starts_from_the_files_folder_and_gets_no_secret() {
    let local =
        parse("bridge = { url = '', secret = 't', command = ['bin/x'] }\nattachments.a = {}");
    assert!(
        matches!(&local.servers[0].transport, Transport::Stdio { command, .. } if command == "/project/bin/x")
    );
    assert_eq!(local.servers[0].secrets().count(), 0);
}

#[test]
fn a_file_holds_values_only_with_a_value_source() {
    assert!(!parse("secrets.a.file = 'a'").origin.holds_values);
    assert!(parse("secrets.a.value = 'a'").origin.holds_values);
    assert!(parse("bearer.value = 'a'").origin.holds_values);
}

#[test]
fn a_descriptor_is_not_a_path_even_when_a_file_is_behind_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let descriptor = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    assert_eq!(Config::load(descriptor.as_ref()).unwrap().origin.path, None);
    assert_eq!(
        Config::load(file.path()).unwrap().origin.path.as_deref(),
        Some(file.path())
    );
}
