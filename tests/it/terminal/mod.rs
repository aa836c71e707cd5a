//! An interactive agent behaves as it does without us. A real shell runs on a pseudo-terminal.
#![cfg(target_os = "linux")]

mod asking;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::hosts::{Host, PLAIN, Site, family, is_alive, is_root, on_hosts, status};
use crate::support::scratch::{Reaped, spawn_piped};
use crate::support::{PATIENCE, Serve, wait_until};

const PROMPT: &str = "ready> ";
const SERVER: &str = "servers.s = { command = '$FIXTURE', default = 'allow' }";

struct Terminal {
    site: Site,
    shell: Reaped,
    keyboard: File,
    name: String,
    chunks: Receiver<Vec<u8>>,
    /// What was shown after the last thing expected.
    unread: String,
    _held: File,
}

impl Terminal {
    fn open(site: Site, attempt: &str) -> Self {
        site.attempt(attempt);
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let name = ptsname_r(&master).unwrap();
        if is_root() && site.host != Host::Root {
            std::os::unix::fs::chown(&name, Some(PLAIN), None).unwrap();
        }
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let held = nix::fcntl::open(name.as_str(), flags, nix::sys::stat::Mode::empty());
        let keyboard = File::from(std::os::fd::OwnedFd::from(master));
        let (mut screen, (sender, chunks)) = (keyboard.try_clone().unwrap(), channel());
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut chunk) {
                let _ = sender.send(chunk[..count].to_vec());
            }
        });
        let script =
            format!("stty -echo <{name}; PS1='{PROMPT}' exec $FIXTURE session {name} sh -i");
        let mut terminal = Self {
            shell: spawn_piped(&mut site.shell(&script)),
            site,
            keyboard,
            name,
            chunks,
            unread: String::new(),
            _held: held.unwrap().into(),
        };
        terminal.expect(PROMPT);
        terminal
    }

    fn press(&mut self, keys: &str) {
        // A file that is named needs no acceptance.
        let keys = &keys.replace("$VALET run ", "$VALET run -c valet.toml ");
        self.keyboard
            .write_all(self.site.expand(keys).as_bytes())
            .unwrap();
    }

    /// Returns what came before it.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.split_once(text) {
                let before = before.to_owned();
                self.unread = after.to_owned();
                return before;
            }
            let Ok(chunk) = self.chunks.recv_timeout(PATIENCE) else {
                panic!("{text:?} did not appear in {:?}", self.unread)
            };
            self.unread += &String::from_utf8_lossy(&chunk);
        }
    }

    #[track_caller]
    fn expect_status(&mut self, code: u8) {
        self.expect(PROMPT);
        self.press("echo status=$?.\n");
        self.expect("status=");
        assert_eq!(self.expect("."), code.to_string());
        self.expect(PROMPT);
    }

    fn valet(&self) -> u32 {
        first_named("mcp-valet", self.shell.0.id())
    }
}

fn first_named(name: &str, below: u32) -> u32 {
    let named = |pid: &u32| status(*pid, "Name").as_deref() == Some(name);
    family(below).into_iter().find(named).unwrap()
}

impl Drop for Terminal {
    fn drop(&mut self) {
        for pid in family(self.shell.0.id()).into_iter().take(2) {
            let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
    }
}

on_hosts!(ctrl_c_reaches_the_agent_once_and_no_server: all);
fn ctrl_c_reaches_the_agent_once_and_no_server(site: Site) {
    let mut terminal = Terminal::open(site, SERVER);
    terminal.press("$VALET run -- $FIXTURE signals\n");
    terminal.expect("listening");
    let valet = terminal.valet();
    let everybody = family(valet);
    let send = |signal| kill(Pid::from_raw(valet as i32), signal).unwrap();
    for (count, (key, name)) in [("\x03", "SIGINT"), ("\x1c", "SIGQUIT")]
        .into_iter()
        .enumerate()
    {
        terminal.press(key);
        terminal.expect(&format!("got {} {name}", count + 1));
    }
    // It takes the same way as a doubled signal would, so that one would have come before it.
    send(Signal::SIGTERM);
    terminal.expect("got 3 SIGTERM");
    send(Signal::SIGINT);
    terminal.expect("got 4 SIGINT");
    assert!(everybody.into_iter().all(is_alive));
    terminal.press("quit\n");
    terminal.expect_status(0);
}

on_hosts!(ctrl_c_ends_an_agent_that_does_not_handle_it: as_a_user = User);
fn ctrl_c_ends_an_agent_that_does_not_handle_it(site: Site) {
    let mut terminal = Terminal::open(site, SERVER);
    terminal.press("$VALET run -- sed s/ping/pong/\nping\n");
    terminal.expect("pong");
    terminal.press("\x03");
    terminal.expect_status(130);
}

on_hosts!(ctrl_z_suspends_the_job_and_fg_resumes_it: all);
fn ctrl_z_suspends_the_job_and_fg_resumes_it(site: Site) {
    let mut terminal = Terminal::open(site, SERVER);
    terminal.press("$VALET run -- sh -c 'echo up; sed -u s/ping/pong/; $VALET call s echo {\\\"text\\\":\\\"alive\\\"}'\n");
    terminal.expect("up\r\n");
    for _ in 0..20 {
        terminal.press("ping\n");
        terminal.expect("pong");
        terminal.press("\x1a");
        terminal.expect("Stopped");
        terminal.expect(PROMPT);
        // A shell waits only for its own child; until `sed` has stopped, it could take a key.
        let sed = first_named("sed", terminal.valet());
        wait_until("sed has stopped", || {
            status(sed, "State").unwrap().starts_with('T')
        });
        terminal.press("fg\n");
        terminal.expect("\n");
    }
    terminal.press("\x04");
    terminal.expect("alive");
    terminal.expect_status(0);
}

on_hosts!(the_job_stops_exactly_when_the_agent_does: all);
fn the_job_stops_exactly_when_the_agent_does(site: Site) {
    let mut terminal = Terminal::open(site, "");
    // Inside a script, which the shell must see stop too.
    terminal.press("sh -c '$VALET run -- $FIXTURE signals; exit $?'\n");
    terminal.expect("listening");
    let valet = terminal.valet();
    let stopped = || status(valet, "State").unwrap().starts_with('T');
    terminal.press("stop\n");
    terminal.expect("Stopped");
    wait_until("mcp-valet has stopped", stopped);
    terminal.press("fg\n");
    terminal.expect("SIGCONT");
    terminal.press("quit\n");
    terminal.expect_status(0);

    terminal.press("$VALET run -- $FIXTURE signals\n");
    terminal.expect("listening");
    terminal.press("\x1a");
    terminal.expect("got 1 SIGTSTP");
    terminal.press("still here\n");
    terminal.expect("read still here");
    assert!(!status(terminal.valet(), "State").unwrap().starts_with('T'));
    terminal.press("quit\n");
    terminal.expect_status(0);
}

on_hosts!(the_agent_has_the_terminal_and_sees_it_resized: all);
fn the_agent_has_the_terminal_and_sees_it_resized(site: Site) {
    let mut terminal = Terminal::open(site, "");
    terminal.press("$VALET run -- sh -c 'tty; $FIXTURE signals; stty size </dev/tty'\n");
    let name = terminal.name.clone();
    terminal.expect(&name);
    terminal.expect("listening");
    let resize = Command::new("stty")
        .args(["-F", &name, "rows", "31", "cols", "97"])
        .status();
    assert!(resize.unwrap().success());
    terminal.expect("got 1 SIGWINCH");
    terminal.press("quit\n");
    terminal.expect("31 97");
    terminal.expect_status(0);
}

on_hosts!(the_terminal_comes_back_from_an_agent_that_took_it: as_a_user = User, with_namespaces_refused = Refusing);
fn the_terminal_comes_back_from_an_agent_that_took_it(site: Site) {
    let mut terminal = Terminal::open(site, "");
    terminal
        .press("sh -c 'PS1=inner: $VALET run -- sh -i; echo back; read line; echo got $line'\n");
    terminal.expect("inner:");
    terminal.press("kill -KILL $$\n");
    terminal.expect("back");
    terminal.press("more\n");
    terminal.expect("got more");
}

on_hosts!(the_terminal_comes_back_from_a_confined_agent_whose_attempt_is_killed: as_a_user = User);
fn the_terminal_comes_back_from_a_confined_agent_whose_attempt_is_killed(site: Site) {
    let mut terminal = Terminal::open(site, "");
    let mut serve = Serve::start(&mut terminal.site.shell("exec $VALET serve"));
    let confine: Vec<String> = serde_json::from_value(serve.ready()["confine"].clone()).unwrap();
    let confine = confine.join(" ");
    terminal.press(&format!(
        "sh -c 'PS1=inner: {confine} sh -i; echo back; read line; echo got $line'\n"
    ));
    terminal.expect("inner:");
    serve.signal(Signal::SIGKILL);
    terminal.expect("back");
    terminal.press("more\n");
    terminal.expect("got more");
}

on_hosts!(a_server_cannot_use_the_terminal_but_a_secret_command_can: all);
fn a_server_cannot_use_the_terminal_but_a_secret_command_can(site: Site) {
    let attempt = "secrets.t.command = ['sh', '-c', 'echo password: >/dev/tty; head -n1 /dev/tty']\n\
        [servers.s]\ncommand = 'sh'\nenv.T = '${secret:t}'\ncwd = '.'\ndefault = 'allow'\nargs = ['-c', \
        'for t in /dev/tty $(cat name); do (: <$t) && echo $t; done >opened; exec $FIXTURE']";
    let mut terminal = Terminal::open(site, attempt);
    terminal.press("tty >name; $VALET run -- true\n");
    terminal.expect("password:");
    terminal.press("a-made-up-password\n");
    terminal.expect_status(0);
    let opened = fs::read_to_string(terminal.site.scratch.path("opened")).unwrap();
    match terminal.site.host {
        // Its name is a file like any other, and this host hides none.
        Host::Refusing | Host::RefusingRoot => assert_eq!(opened.trim(), terminal.name),
        _ => assert_eq!(opened, ""),
    }
}

on_hosts!(a_changed_attempt_file_is_accepted_on_the_terminal: as_a_user = User);
fn a_changed_attempt_file_is_accepted_on_the_terminal(site: Site) {
    let mut terminal = Terminal::open(site, "");
    terminal.press("$VALET run -- sh -c 'echo >>valet.toml'\n");
    terminal.expect_status(0);
    for (answer, code) in [("n\n", 125), ("y\n", 0)] {
        terminal.press("$VALET run -- true\n");
        terminal.expect("accept it?");
        terminal.press(answer);
        terminal.expect_status(code);
    }
    terminal.press("$VALET run -- true\n");
    terminal.expect_status(0);
}

on_hosts!(with_no_shell_to_return_to_a_stopped_agent_goes_on: as_a_user = User, with_namespaces_refused = Refusing);
fn with_no_shell_to_return_to_a_stopped_agent_goes_on(site: Site) {
    let mut terminal = Terminal::open(site, "");
    // As when tmux or ssh runs it as the session's only command.
    terminal.press("set +m; exec $VALET run -- $FIXTURE signals\n");
    terminal.expect("listening");
    terminal.press("stop\n");
    terminal.expect("SIGCONT");
    terminal.press("more\n");
    terminal.expect("read more");
}
