//! The code and the manual keep to what the manual says about them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        entries(path).iter().flat_map(|path| files(path)).collect()
    } else {
        vec![path.into()]
    }
}

#[test]
fn every_module_is_in_the_picture_and_imports_only_from_rows_below() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let picture = page.split("```").nth(1).unwrap().lines().skip(1);
    let mut rows = BTreeMap::new();
    for (row, line) in picture.enumerate() {
        for cell in line.split('│') {
            rows.insert(cell.split_whitespace().next().unwrap(), row);
        }
    }
    let mut modules = entries(&root().join("src"));
    modules.retain(|path| !path.ends_with("lib.rs") && !path.ends_with("main.rs"));
    assert_eq!(modules.len(), rows.len());
    for module in modules {
        let name = module.file_stem().unwrap().to_str().unwrap();
        for file in files(&module) {
            let code = fs::read_to_string(&file).unwrap();
            for path in code.split("crate::").skip(1) {
                let imported = match path.strip_prefix('{') {
                    Some(list) => list.split('}').next().unwrap(),
                    None => path.split(|c: char| !c.is_alphanumeric()).next().unwrap(),
                };
                for other in imported.split(',').map(str::trim) {
                    let below = other == name || rows.get(other) > Some(&rows[name]);
                    assert!(below, "{} imports {other}", file.display());
                }
            }
        }
    }
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let mut pages = [entries(root()), entries(&root().join("docs"))].concat();
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    for page in pages {
        let name = page.strip_prefix(root()).unwrap().to_str().unwrap();
        assert!(
            name == "README.md" || readme.contains(&format!("]({name})")),
            "{name} is not listed"
        );
        for link in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            if link.contains("://") {
                continue;
            }
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            assert!(target.exists(), "{name} links to {link}");
            if !heading.is_empty() {
                let mut text = fs::read_to_string(target).unwrap().to_lowercase();
                text.retain(|c| c.is_alphanumeric() || "#-_ \n".contains(c));
                let headings = text.lines().filter_map(|line| line.strip_prefix('#'));
                let mut anchors =
                    headings.map(|line| line.trim_matches(['#', ' ']).replace(' ', "-"));
                assert!(
                    anchors.any(|anchor| anchor == heading),
                    "{name} links to {link}"
                );
            }
        }
    }
}
