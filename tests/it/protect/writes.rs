//! The limit on writes, git's own files, and second mounts.

use super::{OFF, at_home, inside, output, words};
use crate::support::hosts::{Host, Site, on_hosts};
use crate::support::{Ran, assert_contains};

on_hosts!(only_the_workspace_and_temporary_folders_can_be_written: all);
fn only_the_workspace_and_temporary_folders_can_be_written(site: Site) {
    at_home(&site, "venv/pyvenv.cfg", "");
    site.scratch.write(".git/HEAD", "");
    site.scratch.write("sub/file", "");
    let script = "cd sub; VIRTUAL_ENV=~/venv $VALET run -- sh -c 'for d in /mnt $WORK $TMPDIR \
                  $VIRTUAL_ENV; do touch $d/new && echo yes || echo no; done; echo x >/dev/null'; \
                  ls ~/venv";
    let run = |attempt| {
        site.attempt(attempt);
        words(&mut site.shell_with_mount("tmpfs", "/mnt", script))
    };
    assert_eq!(run(""), "no yes yes yes new pyvenv.cfg");
    assert_eq!(run(OFF), "yes yes yes yes new pyvenv.cfg");
}

on_hosts!(a_write_beside_the_workspace_fails: all);
fn a_write_beside_the_workspace_fails(site: Site) {
    at_home(&site, "code/app/valet.toml", "");
    at_home(&site, "code/blog/.env", "private");
    let script = "cat ../blog/.env; for f in new ../new; do touch $f && echo $f; done";
    assert_eq!(inside(&site, "cd ~/code/app;", script), "new");
}

on_hosts!(a_second_mount_shows_no_more_than_the_first: all);
fn a_second_mount_shows_no_more_than_the_first(site: Site) {
    site.scratch.write("../state/secrets/token", "stored\n");
    at_home(&site, ".netrc", "login\n");
    site.scratch.write("source", "source\n");
    let script = "$VALET run -- sh -c 'cd /mnt; cat state/secrets/token home/.netrc work/source'";
    let run = |attempt| {
        site.attempt(attempt);
        words(&mut site.shell_with_mount("$ROOT", "/mnt", script))
    };
    assert_eq!(run(""), "source");
    assert_eq!(run(OFF), "login source");
    assert_eq!(run("agent.isolation = 'none'"), "stored login source");
}

const CONFIG: &str = "[remote \"origin\"]\n\turl = here\n[branch \"old\"]\n\tremote = origin\n";

/// Saves the config as git does: through a lock file beside what the name leads to.
const SAVE: &str = "C=$(readlink -f .git/config); { grep -v 'remote = origin' $C; printf \
    \"[core]\\nfsmonitor = planted\\n[branch \\\"new\\\"]\\nremote = origin\\nmerge = refs/heads/new\\n\
    [branch \\\"far\\\"]\\nremote = ext::planted\\n\"; } >$C.lock && mv $C.lock $C && grep -c planted .git/config";

fn repository(site: &Site) {
    for name in [
        "HEAD",
        "refs/x",
        "hooks/pre-commit",
        "modules/lib/HEAD",
        "modules/lib/config",
    ] {
        site.scratch.write(&format!(".git/{name}"), "");
    }
    site.scratch.write(".git/config", CONFIG);
}

on_hosts!(git_runs_nothing_that_the_agent_wrote: hiding);
fn git_runs_nothing_that_the_agent_wrote(site: Site) {
    repository(&site);
    let script = format!(
        "{SAVE}; for f in hooks/pre-commit hooks/pre-push modules/lib/config index; do \
         (echo planted >.git/$f); done; mv .git moved && mv moved .git && echo moved"
    );
    let planted = "grep -rl planted .git | sort";
    site.attempt("");
    let ran = Ran::of(&mut site.agent(&script), "");
    assert_eq!(ran.stdout, "2\n", "{}", ran.stderr);
    assert_contains(
        &ran.stderr,
        r#""branch.far.remote", "core.fsmonitor" were not saved"#,
    );
    assert_eq!(output(&site, planted), ".git/index");
    assert_eq!(
        output(&site, "cat .git/config"),
        r#"[remote "origin"] url = here [branch "old"] [branch "new"] remote = "origin" merge = "refs/heads/new""#
    );
    site.attempt(OFF);
    assert_eq!(inside(&site, "", &script), "2 moved");
    assert_eq!(output(&site, planted).split(' ').count(), 5);
}

on_hosts!(without_mounts_a_change_to_gits_config_is_named: refusing);
fn without_mounts_a_change_to_gits_config_is_named(site: Site) {
    repository(&site);
    site.attempt("");
    let ran = Ran::of(&mut site.agent(SAVE), "").expect_code(0);
    assert_contains(&ran.stderr, r#""core.fsmonitor" changed in"#);
}

on_hosts!(a_config_that_the_agent_adds_to_the_git_folder_stops_the_next_run: as_a_user = User);
fn a_config_that_the_agent_adds_to_the_git_folder_stops_the_next_run(site: Site) {
    repository(&site);
    site.attempt("");
    let ran = Ran::of(&mut site.agent("echo ../mine >.git/commondir"), "");
    assert_contains(&ran.stderr, ".git/commondir");
    Ran::of(&mut site.agent("true"), "").expect_code(125);
}

on_hosts!(a_worktree_writes_its_git_folder_and_not_the_main_checkout: all);
fn a_worktree_writes_its_git_folder_and_not_the_main_checkout(site: Site) {
    for name in [".git/HEAD", ".git/refs/x", ".git/config", "source"] {
        at_home(&site, &format!("main/{name}"), "private");
    }
    at_home(
        &site,
        "main/.git/worktrees/w/gitdir",
        &site.expand("$WORK/.git\n"),
    );
    site.scratch.write(
        ".git",
        site.expand("gitdir: $ROOT/home/main/.git/worktrees/w\n"),
    );
    site.attempt("");
    let script = "cd $ROOT/home/main; cat source; touch .git/refs/new .git/worktrees/w/index new";
    assert_eq!(inside(&site, "", script), "");
    assert_eq!(
        output(&site, "cd ~/main; find . -empty -type f | sort"),
        "./.git/refs/new ./.git/worktrees/w/index"
    );
}

on_hosts!(a_second_mount_shows_no_secret_of_a_masked_file: hiding);
fn a_second_mount_shows_no_secret_of_a_masked_file(site: Site) {
    site.scratch.write(".env", "API_KEY=private\n");
    let run = |attempt| {
        site.attempt(attempt);
        words(&mut site.shell_with_mount("$ROOT", "/mnt", "$VALET run -- cat /mnt/work/.env"))
    };
    assert_eq!(run(""), "");
    assert_eq!(run(OFF), "API_KEY=private");
}

on_hosts!(a_document_that_is_written_into_the_agents_own_home_is_named: all);
fn a_document_that_is_written_into_the_agents_own_home_is_named(site: Site) {
    at_home(&site, "notes/old", "old");
    site.attempt("agent.hide = []");
    let said = |arguments: &str| output(&site, &format!("$VALET run {arguments} 2>&1"));
    let caches = "mkdir ~/.cache ~/go; echo x | tee ~/.cache/x >~/go/x";
    assert_eq!(said(&format!("--read ~/notes -- sh -c '{caches}'")), "");
    let note = said("-- sh -c 'echo mine >~/report.md'");
    assert_contains(&note, "wrote \"~/report.md\" in its own home");
    let folder = note.split('"').nth(3).unwrap();
    assert_eq!(output(&site, &format!("cat {folder}/report.md")), "mine");
    assert_eq!(said("-- true"), "");
    // A folder that was shown once may still be there, but is no longer the owner's.
    assert_ne!(said("-- sh -c 'echo mine >~/notes/new'"), "");
}

on_hosts!(another_worktree_is_found_but_cannot_be_read_or_given_a_config: all);
fn another_worktree_is_found_but_cannot_be_read_or_given_a_config(site: Site) {
    repository(&site);
    let pointer = at_home(
        &site,
        "w/.git",
        &site.expand("gitdir: $WORK/.git/worktrees/w\n"),
    );
    at_home(&site, "w/source", "private");
    site.scratch
        .write(".git/worktrees/w/gitdir", pointer.to_str().unwrap());
    let common_dir = site.scratch.write(".git/worktrees/w/commondir", "../..\n");
    site.attempt("");
    let script = "W=$ROOT/home/w; test -e $W/.git && echo found; cat $W/source; \
                  touch $W/new && echo wrote; echo ../../../mine >.git/worktrees/w/commondir";
    let ran = Ran::of(&mut site.agent(script), "");
    assert_eq!(ran.stdout, "found\n");
    let is_changed = std::fs::read_to_string(common_dir).unwrap() != "../..\n";
    assert_eq!(
        is_changed,
        matches!(site.host, Host::Refusing | Host::RefusingRoot)
    );
    assert_eq!(
        ran.stderr.contains("may have written"),
        is_changed,
        "{ran:?}"
    );
}
