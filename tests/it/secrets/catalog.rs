//! The manual's table of servers, which is made from the catalog.

use std::fs;

use serde_json::Value;

const HEAD: &str = "| Package | Secret | Goes to | Also reaches |\n|---|---|---|---|\n";

fn strings(value: &Value) -> Vec<&str> {
    let items = value.as_array().into_iter().flatten().chain([value]);
    items.filter_map(Value::as_str).collect()
}

fn code(items: &[&str], separator: &str) -> String {
    Vec::from_iter(items.iter().map(|item| format!("`{item}`"))).join(separator)
}

fn destination(secret: &Value) -> String {
    if let Some(why) = secret["cannot"].as_str() {
        return format!("Not bound: {why}");
    }
    let address = strings(&secret["address"]).first().map(|name| match *name {
        "" => "the host of the URL in its arguments".to_owned(),
        name => format!("the host that `{name}` names"),
    });
    let hosts = Some(code(&strings(&secret["hosts"]), ", ")).filter(|it| !it.is_empty());
    let how = match (secret["field"].as_str(), secret["sign"].is_string()) {
        (Some(field), _) => format!(", in the field `{field}`"),
        (None, true) => ", as a signature".to_owned(),
        (None, false) => String::new(),
    };
    Vec::from_iter(hosts.into_iter().chain(address)).join(", or ") + &how
}

fn rows(server: &Value) -> String {
    let package = code(&strings(&server["package"]), "");
    let network = code(&strings(&server["network"]), ", ");
    let row = |secret: &str, to: &str| format!("| {package} | {secret} | {to} | {network} |\n");
    let secret = |secret: &Value| {
        let names = [strings(&secret["variable"]), strings(&secret["flag"])].concat();
        row(&code(&names, " or "), &destination(secret))
    };
    match (
        server["secrets"].as_array(),
        &strings(&server["reveal"])[..],
    ) {
        (Some(secrets), _) => secrets.iter().map(secret).collect(),
        (None, []) => row("A PostgreSQL URL", "the host in that URL"),
        (None, folders) => row(
            &format!("Its login in {}", code(folders, ", ")),
            "Not bound",
        ),
    }
}

#[test]
fn the_manual_lists_the_catalog() {
    let root = env!("CARGO_MANIFEST_DIR");
    let catalog = fs::read_to_string(format!("{root}/src/catalog/servers.toml")).unwrap();
    let catalog: Value = toml::from_str(&catalog).unwrap();
    let table = String::from_iter(catalog["server"].as_array().unwrap().iter().map(rows));
    let path = format!("{root}/docs/servers.md");
    let page = fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_once(HEAD).unwrap();
    let after = &rest[rest.find("\n\n").unwrap() + 1..];
    let expected = format!("{before}{HEAD}{table}{after}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, expected).unwrap();
    }
    assert!(page == expected, "run this test with UPDATE_DOCS=1");
}
