//! The files through which a program trusts the attempt's authority.

use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde_json::json;

use super::world::{END, Prober, World, on_both_hosts};
use crate::support::{Serve, assert_contains, wait_until};

on_both_hosts!(
    attempts_side_by_side_each_have_their_files_and_leave_none,
    a_program_without_a_home_of_its_own_has_them_too
);

fn named(name: &str, folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let found = entries.flat_map(|entry| match entry.file_name() == name {
        true => vec![entry.path()],
        false if entry.path().is_symlink() => Vec::new(),
        false => named(name, &entry.path()),
    });
    found.collect()
}

fn start(world: &World, keys: &str) -> (Serve, Prober) {
    let secret = "secrets.api = { value = 'a-made-up-k3y', hosts = ['api.test'] }";
    let toml = format!("{secret}\n[servers.s]\n$PROBER\n{keys}");
    let mut serve = Serve::start(&mut world.command(&toml, &["serve"]));
    let prober = Prober(serve.client("s"));
    (serve, prober)
}

fn attempts_side_by_side_each_have_their_files_and_leave_none(world: World) {
    let stores = || named("cacerts", world.scratch.root());
    let (killed, _) = start(&world, "");
    killed.signal(Signal::SIGKILL);
    killed.ended();
    assert_eq!(stores().len(), 1);

    let mut attempts = [start(&world, ""), start(&world, "")];
    assert_eq!(stores().len(), 2);
    let modules = named("pkcs11.txt", world.scratch.root());
    let modules = std::fs::read_to_string(&modules[0]).unwrap();
    assert_eq!(modules.matches("configdir").count(), 2, "{modules}");
    for (_, prober) in &mut attempts {
        assert_contains(&prober.fetch("GET", "https://api.test/", ""), END);
    }

    // A restart brings back what the program has cleaned away.
    for store in stores() {
        std::fs::remove_dir_all(store.parent().unwrap()).unwrap();
    }
    let (_, prober) = &mut attempts[0];
    prober.call("crash", json!({})).unwrap_err();
    wait_until("it is back", || prober.call("instance", json!({})).is_ok());
    assert_contains(&prober.fetch("GET", "https://api.test/", ""), END);
    for (serve, _) in attempts {
        serve.finish();
    }
    assert_eq!(stores(), Vec::<PathBuf>::new());
}

fn a_program_without_a_home_of_its_own_has_them_too(world: World) {
    let keys = "env.JAVA_TOOL_OPTIONS = '-Xss2m'\n[agent]\nprotect = []";
    let (serve, mut prober) = start(&world, keys);
    assert_contains(&prober.fetch("GET", "https://api.test/", ""), END);
    assert_eq!(prober.env("JAVA_TOOL_OPTIONS"), "-Xss2m");
    let [store] = &named("cacerts", world.scratch.root())[..] else {
        panic!("there is not one store");
    };
    assert_contains(&prober.env("JDK_JAVA_OPTIONS"), store.to_str().unwrap());
    assert!(named("pkcs11.txt", world.scratch.root()).is_empty());
    serve.finish();
    assert!(!store.exists());
}
