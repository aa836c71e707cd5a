//! The code and the manual keep to what the manual says about them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// A path such as `super::a::B`, by its segments.
type Segments = Vec<String>;

/// What one source file defines and names, outside its tests.
#[derive(Default)]
struct Module {
    /// Below `src`.
    file: String,
    defines: BTreeSet<String>,
    /// Each `use`, with the name that it brings in, or `*`.
    imports: Vec<(String, Segments)>,
    /// Every path in its code and its private imports. A re-export alone is not among them.
    mentions: BTreeSet<Segments>,
    children: Vec<String>,
}

/// The words, punctuation and brackets of the code, with comments left out.
fn words(tokens: TokenStream, all: &mut Vec<String>) {
    for token in tokens {
        match token {
            TokenTree::Group(group) => {
                let (open, close) = match group.delimiter() {
                    Delimiter::Brace => ("{", "}"),
                    _ => ("(", ")"),
                };
                all.push(open.into());
                words(group.stream(), all);
                all.push(close.into());
            }
            TokenTree::Punct(colon) if colon.as_char() == ':' && all.ends_with(&[":".into()]) => {
                all.last_mut().unwrap().push(':');
            }
            word => all.push(word.to_string()),
        }
    }
}

impl Module {
    fn read<'a>(&mut self, mut rest: &'a [&'a str]) {
        let (mut depth, mut previous, mut test_at) = (0, "", None);
        let mut alternatives: Vec<String> = vec![];
        while let [word, after @ ..] = rest {
            rest = match rest {
                ["#", "(", "cfg", "(", "test", ")", ")", after @ ..] => {
                    test_at = test_at.or(Some(depth));
                    after
                }
                ["{" | "(", ..] => {
                    depth += 1;
                    after
                }
                ["}" | ")" | ";", ..] => {
                    depth -= i32::from(*word != ";");
                    test_at = test_at.filter(|&at| at < depth || at == depth && *word == ")");
                    after
                }
                _ if test_at.is_some() => after,
                ["pub", "(", ..] => &rest[rest.iter().position(|&word| word == ")").unwrap() + 1..],
                ["use", next, ..] if *next != "<" => self.import(after, vec![], previous != "pub"),
                ["path", "=", file, ..] if file.ends_with(".rs\"") => {
                    alternatives.extend(file.split(['"', '/', '.']).nth(1).map(String::from));
                    after
                }
                ["mod", name, ";", ..] => {
                    if alternatives.is_empty() {
                        self.children.push(name.to_string());
                    }
                    for child in alternatives.drain(..) {
                        self.imports.push((name.to_string(), vec![child.clone()]));
                        self.children.push(child);
                    }
                    after
                }
                ["const", "fn", ..] => after,
                [
                    "mod" | "fn" | "struct" | "enum" | "type" | "trait" | "const" | "static",
                    name,
                    ..,
                ] if previous != "'" && name.starts_with(char::is_alphabetic) => {
                    self.defines.extend((depth == 0).then(|| name.to_string()));
                    &after[1..]
                }
                _ => {
                    let (mut path, mut after) = (vec![word.to_string()], after);
                    while let ["::", next, more @ ..] = after
                        && next.starts_with(char::is_alphabetic)
                    {
                        path.push(next.to_string());
                        after = more;
                    }
                    // Any other lone word is a variable, a field or a method.
                    let is_call = after.first() == Some(&"(") && previous != ".";
                    if path.len() > 1 || word.starts_with(char::is_uppercase) || is_call {
                        self.mentions.insert(path);
                    }
                    after
                }
            };
            previous = word;
        }
    }

    /// Reads the tree of one `use`, and returns what follows it.
    fn import<'a>(
        &mut self,
        rest: &'a [&'a str],
        mut path: Segments,
        private: bool,
    ) -> &'a [&'a str] {
        let (name, rest) = match rest {
            ["{", after @ ..] => {
                let mut rest = after;
                while rest[0] != "}" {
                    rest = self.import(rest, path.clone(), private);
                    rest = rest.strip_prefix(&[","]).unwrap_or(rest);
                }
                return &rest[1..];
            }
            [segment, "::", after @ ..] => {
                path.push(segment.to_string());
                return self.import(after, path, private);
            }
            ["*", after @ ..] => ("*".to_owned(), after),
            [last, after @ ..] => {
                path.extend((*last != "self").then(|| last.to_string()));
                match after {
                    ["as", name, after @ ..] => (name.to_string(), after),
                    _ => (path.last().unwrap().clone(), after),
                }
            }
            [] => panic!("{} ends in a `use`", self.file),
        };
        self.mentions.extend(private.then(|| path.clone()));
        self.imports.push((name, path));
        rest
    }
}

/// The crate's modules, by their paths.
#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

/// For each file, the other files whose items it names, with one such path.
type Imports = BTreeMap<String, BTreeMap<String, String>>;

impl Crate {
    fn load(&mut self, src: &Path, at: Segments) {
        let stem = at.join("/");
        let candidates = [
            format!("{stem}.rs"),
            format!("{stem}/mod.rs"),
            format!("{stem}lib.rs"),
        ];
        let file = candidates
            .into_iter()
            .find(|file| !file.starts_with('/') && src.join(file).exists());
        let mut module = Module {
            file: file.unwrap(),
            ..Module::default()
        };
        let (code, mut all) = (fs::read_to_string(src.join(&module.file)).unwrap(), vec![]);
        words(code.parse().unwrap(), &mut all);
        module.read(&all.iter().map(String::as_str).collect::<Vec<_>>());
        for child in &module.children {
            self.load(src, [&at[..], std::slice::from_ref(child)].concat());
        }
        self.0.insert(at, module);
    }

    /// The files that define what `path` names in the module `at`: one for each `cfg`, and none
    /// for a module or another crate's item. `open` holds the imports being followed.
    fn definers(&self, at: &[String], path: &[String], open: &[&Segments]) -> Vec<&str> {
        let Some((first, rest)) = path.split_first() else {
            return vec![];
        };
        let module = &self.0[at];
        match first.as_str() {
            "crate" => self.definers(&[], rest, open),
            "self" => self.definers(at, rest, open),
            "super" => self.definers(&at[..at.len().saturating_sub(1)], rest, open),
            _ if !rest.is_empty() && module.children.contains(first) => {
                self.definers(&[at, &path[..1]].concat(), rest, open)
            }
            // `use crate::health` means the module, not the function of that name.
            _ if module.defines.contains(first) && !module.children.contains(first) => {
                vec![&module.file]
            }
            _ => {
                let by_name = module.imports.iter().any(|(name, _)| name == first);
                let (wanted, rest) = if by_name {
                    (first.as_str(), rest)
                } else {
                    ("*", path)
                };
                let imports = module.imports.iter().filter(|(name, source)| {
                    name == wanted && !open.iter().any(|&other| std::ptr::eq(other, source))
                });
                imports
                    .flat_map(|(_, source)| {
                        self.definers(at, &[source, rest].concat(), &[open, &[source]].concat())
                    })
                    .collect()
            }
        }
    }

    fn imports(src: &Path) -> Imports {
        let (mut all, mut imports) = (Self::default(), Imports::new());
        all.load(src, vec![]);
        for (at, module) in &all.0 {
            let named = imports.entry(module.file.clone()).or_default();
            for path in &module.mentions {
                let files = all.definers(at, path, &[]).into_iter();
                named.extend(files.map(|file| (file.to_owned(), path.join("::"))));
            }
            named.remove(&module.file);
        }
        imports
    }
}

/// Each set of files that import each other, as the imports within it.
fn circles(imports: &Imports) -> BTreeSet<String> {
    let reach = |from: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from.clone()]);
        while let Some(file) = next.pop() {
            next.extend(
                imports[&file]
                    .keys()
                    .filter(|&to| seen.insert(to.clone()))
                    .cloned(),
            );
        }
        seen
    };
    let reach: BTreeMap<_, _> = imports.keys().map(|file| (file, reach(file))).collect();
    let mut circles = BTreeSet::new();
    for file in imports.keys().filter(|&file| reach[file].contains(file)) {
        let inside = |other: &String| reach[file].contains(other) && reach[other].contains(file);
        let lines = edges(imports).filter(|(from, to, _)| inside(from) && inside(to));
        circles.insert(
            lines
                .map(|(from, to, name)| format!("{from} -> {to} ({name})\n"))
                .collect(),
        );
    }
    circles
}

fn edges(imports: &Imports) -> impl Iterator<Item = (&String, &String, &String)> {
    let files = imports.iter();
    files.flat_map(|(from, named)| named.iter().map(move |(to, name)| (from, to, name)))
}

fn assert_every_import(allowed: impl Fn(&str, &str) -> bool) {
    let imports = Crate::imports(&root().join("src"));
    let wrong = edges(&imports).filter(|(from, to, _)| !allowed(from, to));
    let wrong: Vec<_> = wrong
        .map(|(from, to, name)| format!("{from} -> {to} ({name})"))
        .collect();
    assert!(
        wrong.is_empty(),
        "imports against the order:\n{}",
        wrong.join("\n")
    );
}

#[test]
fn a_circle_is_seen_however_its_imports_are_written() {
    let src = tempfile::tempdir().unwrap();
    for (file, code) in [
        (
            "lib.rs",
            "mod a; mod b; mod c; mod d; pub use b::*; pub use self::c::C as See;",
        ),
        (
            "a.rs",
            "use super::{b::{self}, d::D}; pub fn a() { vec![b::B]; }",
        ),
        ("b.rs", "pub struct B(crate::See); // crate::d::D"),
        ("c.rs", "use super::*; pub struct C(B); fn c() { a::a() }"),
        (
            "d.rs",
            "#[cfg(test)] mod tests { use crate::a::a; } pub struct D;",
        ),
    ] {
        fs::write(src.path().join(file), code).unwrap();
    }
    assert_eq!(
        Vec::from_iter(circles(&Crate::imports(src.path()))),
        ["a.rs -> b.rs (b::B)\nb.rs -> c.rs (crate::See)\nc.rs -> a.rs (a::a)\nc.rs -> b.rs (B)\n"]
    );
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = Vec::from_iter(circles(&Crate::imports(&root().join("src"))));
    assert!(circles.is_empty(), "circles:\n\n{}", circles.join("\n"));
}

#[test]
fn the_parts_of_hosted_import_only_from_later_ones_and_only_the_gate_holds_an_upstream() {
    const ORDER: [&str; 6] = ["mod.rs", "front/", "proxy/", "gate/", "upstream/", ""];
    let place = |file: &str| {
        let file = file.strip_prefix("hosted/")?;
        let place = ORDER.iter().position(|part| file.starts_with(part));
        assert!(
            place < Some(5) || !file.contains('/'),
            "{file} is in no part of hosted"
        );
        place
    };
    assert_every_import(|from, to| match (place(from), place(to)) {
        (Some(4), _) if to == "hosted/gate/permit.rs" => true,
        (Some(from), Some(4)) => ["mod.rs", "gate/", "upstream/"].contains(&ORDER[from]),
        (Some(from), Some(to)) => from <= to,
        // The folders are private to `hosted`, so others get only what its mod.rs re-exports.
        _ => true,
    });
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
    let names = modules
        .iter()
        .map(|path| path.file_stem().unwrap().to_str().unwrap());
    assert_eq!(BTreeSet::from_iter(names), rows.keys().copied().collect());
    assert_every_import(|from, to| {
        let [from, to] = [from, to].map(|file| file.split(['/', '.']).next().unwrap());
        from == "lib" || from == to || rows.get(to) > rows.get(from)
    });
}

#[test]
fn every_function_that_the_architecture_names_exists() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let files = Crate::imports(&root().join("src")).into_keys();
    let files = Vec::from_iter(files.map(|file| root().join("src").join(file)));
    let named = page
        .split('`')
        .skip(1)
        .step_by(2)
        .filter_map(|code| code.split_once("::"));
    let named = Vec::from_iter(named.filter(|(file, _)| file.contains('/')));
    assert!(named.len() > 20);
    for (file, function) in named {
        let file = files
            .iter()
            .find(|path| path.ends_with(format!("{file}.rs")))
            .expect(file);
        let code = fs::read_to_string(file).unwrap();
        let defined = ["(", "<"].map(|next| code.contains(&format!("fn {function}{next}")));
        assert!(defined.contains(&true), "{file:?} has no {function}");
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
