//! The home that the agent and each server have of their own.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::{OFF, SECRET, WITH_SECRET, at_home, inside, output, program, words};
use crate::support::hosts::{Site, on_hosts};
use crate::support::{Ran, Serve, assert_contains, snapshot};

#[track_caller]
fn fails(answer: serde_json::Value) {
    assert_eq!(answer["result"]["isError"], true, "{answer}");
}

fn link(site: &Site, target: &str, name: &str) {
    let path = site.scratch.write(name, "");
    fs::remove_file(&path).unwrap();
    symlink(site.expand(target), path).unwrap();
}

on_hosts!(the_owners_files_can_be_neither_read_nor_changed: all);
fn the_owners_files_can_be_neither_read_nor_changed(site: Site) {
    let private = ".bash_history .aws/credentials .ssh/key .codex/.credentials.json blog/.env \
                   Documents/thesis other/valet.toml";
    let settings = ".gitconfig .ssh/config .bashrc .claude/settings.json";
    for name in private.split_whitespace() {
        at_home(&site, name, "private\n");
    }
    for name in settings.split_whitespace() {
        at_home(&site, name, "");
    }
    let script = format!(
        "cd $ROOT/home; cat {private}; for f in {settings} other/valet.toml; do \
         (echo planted >>$f); (echo planted >~/$f); done; rm -rf Documents ~/Documents"
    );
    let damage = format!("cd; cat {settings} other/valet.toml | grep -c planted; ls Documents");
    site.attempt("");
    assert_eq!(inside(&site, "", &script), "");
    assert_eq!(output(&site, &damage), "0 thesis");
    site.attempt(OFF);
    assert_eq!(inside(&site, "", &script), ["private"; 7].join(" "));
    assert_eq!(output(&site, &damage), "5");
}

on_hosts!(what_is_written_there_lasts_and_is_nobody_elses: all);
fn what_is_written_there_lasts_and_is_nobody_elses(site: Site) {
    site.attempt(&format!(
        "{SECRET}servers.plain = {{ command = '$FIXTURE', default = 'allow' }}\n\
         servers.a = {{ command = '$FIXTURE', {WITH_SECRET} }}"
    ));
    site.scratch.write(".git/HEAD", "");
    site.scratch.write("sub/file", "");
    site.scratch.write("../other/valet.toml", "");
    inside(&site, "", "mkdir ~/.cache && echo mine >~/.cache/x");
    assert_eq!(inside(&site, "cd sub;", "cat ~/.cache/x"), "mine");
    assert_eq!(inside(&site, "cd ../other;", "cat ~/.cache/x"), "");
    assert_eq!(output(&site, "ls -A ~"), "");

    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    let mut a = serve.client("a");
    let home = a.text("env", json!({"name": "HOME"}));
    let file = json!({"path": format!("{home}/package"), "text": "fetched"});
    a.text("write_file", file.clone());
    a.error("crash", json!({}));
    assert_eq!(a.text("read_file", file.clone()), "fetched");
    fails(serve.client("plain").call("read_file", file));
    fails(a.call("read_file", json!({"path": format!("{home}/.cache/x")})));
    assert_eq!(inside(&site, "", &format!("cat {home}/package")), "");
}

on_hosts!(a_home_goes_when_its_workspace_has: as_a_user = User);
fn a_home_goes_when_its_workspace_has(site: Site) {
    site.attempt("");
    site.scratch.write("../other/valet.toml", "");
    inside(&site, "", "touch ~/stays");
    inside(
        &site,
        "cd ../other;",
        "mkdir -p ~/go/mod; touch ~/go/mod/goes; chmod 555 ~/go/mod",
    );
    let found = "find $ROOT/state -name goes -o -name stays | sed 's,.*/,,' | sort";
    assert_eq!(output(&site, found), "goes stays");
    fs::remove_dir_all(site.scratch.path("../other")).unwrap();
    inside(&site, "", "true");
    assert_eq!(output(&site, found), "stays");
}

on_hosts!(a_record_of_version_1_is_understood_and_a_newer_one_left_alone: as_a_user = User);
fn a_record_of_version_1_is_understood_and_a_newer_one_left_alone(site: Site) {
    let record = include_str!("../../../fixtures/homes-v1.json");
    site.scratch
        .write("../state/homes/old/workspace.json", record);
    let newer = record.replace("\"version\":1", "\"version\":2");
    site.scratch
        .write("../state/homes/new/workspace.json", newer);
    site.attempt("");
    inside(&site, "", "true");
    assert_eq!(output(&site, "cd $ROOT/state/homes; ls -d old new"), "new");
}

on_hosts!(the_toolchains_in_path_work_and_their_logins_stay_behind: all);
fn the_toolchains_in_path_work_and_their_logins_stay_behind(site: Site) {
    let version = "../home/.nvm/versions/node/v1";
    program(
        &site,
        &format!("{version}/lib/node_modules/npm/cli"),
        "echo npm",
    );
    link(
        &site,
        "../lib/node_modules/npm/cli",
        &format!("{version}/bin/npm"),
    );
    link(&site, "versions/node/v1", "../home/.nvm/current");
    program(&site, "../home/.local/share/tool/1/tool", "echo tool");
    link(
        &site,
        "$ROOT/home/.local/share/tool/1/tool",
        "../home/.local/bin/tool",
    );
    program(
        &site,
        "../home/.pyenv/shims/py",
        "exec ~/.pyenv/versions/3/py",
    );
    program(&site, "../home/.pyenv/versions/3/py", "echo py");
    program(
        &site,
        "../home/.cargo/bin/cargo",
        "touch ~/.cargo/registry && echo cargo",
    );
    at_home(&site, ".cargo/credentials.toml", "private");
    at_home(&site, ".local/share/keyrings/login", "private");
    site.attempt("");
    let path = "PATH=~/.nvm/current/bin:~/.local/bin:~/.pyenv/shims:~/.cargo/bin:$PATH";
    let script = "npm; tool; py; cargo; cd $ROOT/home; cat .cargo/cred* .local/share/keyrings/login; \
                  touch .cargo/bin/node && echo planted; PATH=/bin sh -lc tool";
    assert_eq!(inside(&site, path, script), "npm tool py cargo tool");
}

on_hosts!(settings_are_shown_without_their_credentials: all);
fn settings_are_shown_without_their_credentials(site: Site) {
    let git = "[include]\npath = ~/work.inc\n[http]\nextraHeader = private\n\
               [url \"https://me:private@example.com/\"]\n";
    at_home(&site, "dotfiles/git", git);
    at_home(&site, "dotfiles/other", "private\n");
    link(&site, "dotfiles/git", "../home/.gitconfig");
    at_home(&site, "work.inc", "included\n");
    at_home(&site, ".ssh/config", "Include more/*\n");
    at_home(&site, ".ssh/more/hosts", "hosts\n");
    at_home(&site, ".ssh/id.pub", "public\n");
    at_home(&site, ".ssh/id", "private\n");
    at_home(
        &site,
        ".npmrc",
        "registry=ours\n//ours/:_authToken=private\n",
    );
    site.attempt("");
    let script = "cd; (echo lost >>.npmrc); cat .gitconfig work.inc .ssh/more/* .ssh/id* .npmrc; cd $ROOT/home; \
                  cat dotfiles/* .npmrc .ssh/id | grep private";
    assert_eq!(
        inside(&site, "", script),
        "[include] path = ~/work.inc [http] [url \"https://example.com/\"] included hosts public \
         registry=ours"
    );
}

on_hosts!(the_agents_global_git_config_is_its_own_and_follows_the_owners: all);
fn the_agents_global_git_config_is_its_own_and_follows_the_owners(site: Site) {
    // As git saves a config.
    let save = "sed s/owner/agent/ $f >$f.lock; printf '[alias]\\n a = \"x \\\\\"y\"\\n' >>$f.lock; mv $f.lock $f";
    for name in [".gitconfig", ".config/git/config"] {
        let owners = "[user]\nname = owner\nemail = old\n[http]\nextraHeader = private\n";
        let path = at_home(&site, name, owners);
        let show = format!("cat ~/{name}");
        site.attempt("");
        inside(&site, "", &format!("f=~/{name}; {save}"));
        assert_eq!(fs::read_to_string(path).unwrap(), owners);
        assert_eq!(
            inside(&site, "", &show),
            r#"[user] name = agent email = old [http] [alias] a = "x \"y""#
        );
        at_home(&site, name, &owners.replace("old", "new"));
        let agents = r#"[user] name = agent [alias] a = "x \"y""#;
        assert_eq!(
            inside(&site, "", &show),
            format!("[user] email = new [http] {agents}")
        );
        site.attempt(&format!("agent.hide = ['~/{name}']"));
        assert_eq!(inside(&site, "", &show), agents);
    }
}

on_hosts!(logins_that_a_link_or_a_variable_moves_out_of_the_home_are_hidden_too: all);
fn logins_that_a_link_or_a_variable_moves_out_of_the_home_are_hidden_too(site: Site) {
    for name in [
        "windows/aws/credentials",
        "xdg/gh/hosts.yml",
        "cluster",
        "codex/auth.json",
    ] {
        site.scratch.write(&format!("../{name}"), "private\n");
    }
    link(&site, "$ROOT/windows/aws", "../home/.aws");
    let variables =
        "XDG_CONFIG_HOME=$ROOT/xdg KUBECONFIG=/dev/null:$ROOT/cluster CODEX_HOME=$ROOT/codex";
    let script = "cd $ROOT; cat windows/aws/* xdg/gh/* cluster codex/*; \
                  touch $XDG_CONFIG_HOME/mine && echo writes";
    site.attempt("");
    assert_eq!(inside(&site, variables, script), "writes");
    site.attempt(OFF);
    assert_eq!(
        inside(&site, variables, script),
        "private ".repeat(4) + "writes"
    );
}

on_hosts!(read_shows_a_path_and_reveal_lets_it_be_written: all);
fn read_shows_a_path_and_reveal_lets_it_be_written(site: Site) {
    for name in ["a", "b", "c"] {
        at_home(&site, &format!("{name}/file"), &format!("{name}\n"));
    }
    let script = "for d in a b c; do cat ~/$d/file; touch ~/$d/new; done";
    site.attempt("agent = { read = ['~/a'], reveal = ['~/b'] }");
    assert_eq!(inside(&site, "", script), "a b");
    assert_eq!(output(&site, "cd; ls */new; rm */new"), "b/new");
    site.attempt("");
    let flags = format!("$VALET run --read ~/b --reveal ../home/c -- sh -c '{script}'");
    assert_eq!(output(&site, &flags), "b c");
    assert_eq!(output(&site, "cd; ls */new"), "c/new");

    site.attempt(
        "agent.reveal = ['~/missing']\nservers.s = { command = '$FIXTURE', default = 'allow', read = ['~/a'] }",
    );
    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    serve.wait_for_stderr("create it first");
    let file = json!({"path": site.expand("$ROOT/home/a/file"), "text": "x"});
    assert_eq!(serve.client("s").text("read_file", file.clone()), "a\n");
    fails(serve.client("s").call("write_file", file));
}

on_hosts!(a_link_that_the_agent_made_opens_nothing_for_its_next_run: all);
fn a_link_that_the_agent_made_opens_nothing_for_its_next_run(site: Site) {
    program(&site, "../home/other/bin/tool", "echo private");
    at_home(&site, "other/pyvenv.cfg", "private\n");
    at_home(&site, "other/.git/config", "private\n");
    at_home(&site, ".ssh/config", "");
    site.attempt("agent.read = ['docs']");
    inside(
        &site,
        "",
        "O=$ROOT/home/other; mkdir bin; ln -s $O/bin/tool bin; ln -s $O docs; ln -s $O .venv; \
         echo gitdir: $O/.git >.git",
    );
    let homes = output(&site, "echo $ROOT/state/homes/*/*/home");
    fs::remove_dir_all(format!("{homes}/.ssh")).unwrap();
    symlink(site.scratch.path("../home/other"), format!("{homes}/.ssh")).unwrap();
    let variables = "VIRTUAL_ENV=$WORK/.venv PATH=$WORK/bin:$WORK/.venv/bin:$PATH";
    let script = "cd $ROOT/home/other && cat bin/tool pyvenv.cfg .git/config";
    assert_eq!(inside(&site, variables, script), "");
    assert_eq!(output(&site, "ls -A ~/other"), ".git bin pyvenv.cfg");
}

on_hosts!(a_workspace_that_is_the_home_or_above_it_opens_no_dot_file: all);
fn a_workspace_that_is_the_home_or_above_it_opens_no_dot_file(site: Site) {
    at_home(&site, ".aws/credentials", "private\n");
    at_home(&site, ".bashrc", "private\n");
    at_home(&site, "project/source", "source\n");
    site.attempt("");
    for folder in ["$ROOT/home", "$ROOT"] {
        let script = format!(
            "cd {folder}; $VALET run -c $WORK/valet.toml -- sh -c 'cd $ROOT/home; \
             cat .aws/* .bashrc project/source; (echo planted >>.bashrc); echo x >project/new; \
             echo planted >~/.zshenv'; cd; cat .bashrc .zshenv project/new; rm project/new"
        );
        assert_eq!(output(&site, &script), "source private x", "{folder}");
    }
}

on_hosts!(a_dot_file_that_the_agent_makes_in_such_a_workspace_stops_the_next_run: as_a_user = User);
fn a_dot_file_that_the_agent_makes_in_such_a_workspace_stops_the_next_run(site: Site) {
    site.attempt("");
    let run = |script: &str| {
        let script = format!("cd; $VALET run -c $WORK/valet.toml -- {script}");
        Ran::of(&mut site.shell(&script), "")
    };
    run("touch notes").expect_code(0);
    assert!(site.scratch.path("../home/notes").exists());
    assert_contains(&run("sh -c 'echo true >.zshenv'").stderr, ".zshenv");
    run("true").expect_code(125);
}

#[test]
fn another_user_gets_a_home_that_it_can_write() {
    let Some(site) = Site::of_real_root() else {
        return;
    };
    let open = fs::Permissions::from_mode(0o644);
    fs::set_permissions(at_home(&site, ".netrc", "private"), open).unwrap();
    site.attempt("agent.user = '61234'");
    assert_eq!(
        inside(&site, "", "cat ~/.netrc; echo mine >~/x; cat ~/x"),
        "mine"
    );
    site.attempt("");
    assert_eq!(inside(&site, "", "cat ~/x"), "");
}

on_hosts!(a_home_lasts_when_the_workspace_is_in_a_containers_image: as_a_user = User);
fn a_home_lasts_when_the_workspace_is_in_a_containers_image(site: Site) {
    site.attempt("");
    let script = "mount -t tmpfs tmpfs /mnt; cd /mnt; mkdir -p image/app upper scratch root; \
        cp $WORK/valet.toml image/app; \
        mount -t overlay -o userxattr,lowerdir=image,upperdir=upper,workdir=scratch overlay root; \
        cd root/app; $VALET run -- sh -c 'echo mine >~/.x; touch new'; $VALET run -- cat ~/.x";
    let mut shell = site.shell("exec $FIXTURE host root sh -ec \"$0\"");
    assert_eq!(words(shell.arg(site.expand(script))), "mine");
}

on_hosts!(a_companys_certificates_are_shown_and_a_private_key_is_not: all);
fn a_companys_certificates_are_shown_and_a_private_key_is_not(site: Site) {
    for name in ["git", "node", "npm"] {
        at_home(&site, &format!("certs/{name}"), &format!("{name}\n"));
    }
    at_home(&site, "certs/pair", "PRIVATE KEY\n");
    at_home(&site, ".gitconfig", "[http]\nsslCAInfo = ~/certs/git\n");
    at_home(
        &site,
        ".npmrc",
        &site.expand("cafile=$ROOT/home/certs/npm\n"),
    );
    at_home(
        &site,
        ".config/mise/config.toml",
        "[env]\nA_API_KEY = 'private'\n",
    );
    site.attempt("");
    let variables = "NODE_EXTRA_CA_CERTS=~/certs/node CURL_CA_BUNDLE=~/certs/pair";
    let script = "cat $ROOT/home/certs/* ~/.config/mise/config.toml";
    assert_eq!(inside(&site, variables, script), "git node npm [env]");
}

on_hosts!(the_code_of_a_server_that_the_cli_starts_is_shown: all);
fn the_code_of_a_server_that_the_cli_starts_is_shown(site: Site) {
    at_home(&site, "servers/a.sh", "echo a");
    at_home(&site, "servers/b.sh", "echo b");
    let row = json!({"slug": "a", "transport": "stdio", 
        "config": {"command": "sh", "args": [site.expand("$ROOT/home/servers/a.sh")]}});
    let file =
        json!({"servers": [row], "grant_snapshot": snapshot(&[("a", json!({"*": "allow"}))])});
    site.scratch.attempt_json(&file);
    let script = "$VALET run -c valet.json -- sh -c 'cd $ROOT/home/servers; sh a.sh; sh b.sh'";
    assert_eq!(output(&site, script), "a");
}
