//! SECURITY.md names a test for each promise, and must not outlive one.

use std::fs;
use std::path::Path;

fn sources(folder: &Path, all: &mut String) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() && !path.ends_with("target") {
            sources(&path, all);
        } else if path
            .extension()
            .is_some_and(|end| end == "rs" || end == "py")
        {
            *all += &fs::read_to_string(path).unwrap();
        }
    }
}

#[test]
fn every_promise_names_tests_that_exist() {
    let repo = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut code = String::new();
    sources(&repo.join("src"), &mut code);
    sources(&repo.join("tests"), &mut code);
    let page = fs::read_to_string(repo.join("SECURITY.md")).unwrap();
    let rows = page.lines().filter_map(|line| line.strip_suffix(" |"));
    for row in rows.filter(|row| *row != "| Promise | Test") {
        let names = row.rsplit(" | ").next().unwrap().split('`');
        let names: Vec<_> = names.skip(1).step_by(2).collect();
        assert!(!names.is_empty(), "no test for: {row}");
        for name in names {
            let defined = |keyword| code.contains(&format!("{keyword} {name}("));
            assert!(defined("fn") || defined("def"), "there is no test {name}");
        }
    }
}
