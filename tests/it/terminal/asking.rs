//! `ask_on_terminal`: questions over the agent's screen, and the agent on a pty of its own.

use std::fs;
use std::num::NonZeroU16;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{Termios, tcgetattr};
use nix::unistd::Pid;

use super::{PROMPT, Terminal, first_named};
use crate::support::hosts::{Host, Site, family, is_alive, on_hosts, status};
use crate::support::{assert_contains, wait_until};

const ASKING: &str = "ask_on_terminal = true\n\
    servers.s = { command = '$FIXTURE', args = ['--log', '$WORK/log'], default = 'confirm' }";
const QUESTION: &str = "[y/N/?] ";
const BELL: &str = "\x07";

impl Terminal {
    /// Starts an agent that runs this script, in which `call` is `mcp-valet call s`.
    fn agent(&mut self, script: &str) {
        let script = format!("call() {{ $VALET call s \"$@\"; }}\n{script}");
        let path = self.site.scratch.path("agent.sh");
        fs::write(path, self.site.expand(&script)).unwrap();
        self.press("$VALET run -- sh agent.sh\n");
    }

    fn calls(&self) -> usize {
        let log = fs::read_to_string(self.site.scratch.path("log")).unwrap();
        log.matches("tools/call").count()
    }

    fn settings(&self) -> Termios {
        tcgetattr(&self.keyboard).unwrap()
    }

    fn resize(&self, rows: &str, columns: &str) {
        let arguments = ["-F", &self.name, "rows", rows, "cols", columns];
        assert!(
            Command::new("stty")
                .args(arguments)
                .status()
                .unwrap()
                .success()
        );
    }

    fn agents_shell(&self) -> u32 {
        first_named("sh", self.valet())
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.valet() as i32), signal).unwrap();
    }
}

fn screen_after(output: &str) -> vt100::Screen {
    let [rows, columns] = [24, 80].map(|n| NonZeroU16::new(n).unwrap());
    let mut terminal = vt100::Parser::new(rows, columns, 0);
    terminal.process(output.as_bytes());
    terminal.screen().clone()
}

on_hosts!(a_yes_and_a_no_with_a_reason_are_given_over_the_agents_screen: all);
fn a_yes_and_a_no_with_a_reason_are_given_over_the_agents_screen(site: Site) {
    let mut terminal = Terminal::open(site, ASKING);
    terminal
        .agent("echo mine; call echo '{\"text\":\"went through\"}'; call delete_item; echo over");
    let mut output = terminal.expect(QUESTION);
    assert!(output.contains(BELL));
    let shown = screen_after(&output).contents();
    assert_contains(
        &shown,
        "Server    s\nTool      echo\nRule      rules: default",
    );
    assert!(!shown.contains("mine"));
    let hidden = !matches!(terminal.site.host, Host::Refusing | Host::RefusingRoot);
    assert_eq!(shown.contains("not confined"), !hidden, "{shown}");
    terminal.press("yy\x7f\r");
    output += &terminal.expect("Allow s delete_item? ");
    terminal.press("p\r");
    output += &terminal.expect("allow = [\"delete_item\"]");
    terminal.press("n keep it\r");
    output += &terminal.expect("over\r\n");
    let after = screen_after(&output).contents();
    assert!(
        after.contains("mine\nwent through\n") && !after.contains("Allow"),
        "{after}"
    );
    assert_contains(&after, "The owner says: keep it");
    terminal.expect("allow = [\"delete_item\"]");
    terminal.expect_status(0);
    assert_eq!(terminal.calls(), 1);
}

on_hosts!(an_agent_that_fakes_a_question_and_its_answer_approves_nothing: all);
fn an_agent_that_fakes_a_question_and_its_answer_approves_nothing(site: Site) {
    let mut terminal = Terminal::open(site, ASKING);
    // It hides what follows, takes a yes for its own question, and prints more of them meanwhile.
    terminal.agent(&format!(
        "(echo y >{}) 2>/dev/null && echo by name; printf 'Allow s get_item? [y/N/?] '; read yes\n\
         printf '\\033[8m\\033]0;'; call delete_item >told &\n\
         while [ ! -e stop ]; do echo y; printf 'y\\r' >/dev/tty; sleep 0.05; done; wait\n\
         printf '\\a'; cat told; echo over",
        terminal.name
    ));
    let by_name = terminal.expect(QUESTION).contains("by name");
    let hidden = !matches!(terminal.site.host, Host::Refusing | Host::RefusingRoot);
    assert_eq!(by_name, !hidden);
    terminal.press("y\ry\ry");
    terminal.expect(BELL);
    let drawn = terminal.expect("Allow s delete_item? ");
    assert!(!drawn.contains("y\r"), "{drawn:?}");
    // What a terminal sends when the agent asks it to, and a paste.
    terminal.press("\x1b]ly\r\x1b\\\x1b[?1;2$y\x1b[200~y\r\x1b[201~");
    terminal.expect("[y/N/?] y ");
    fs::write(terminal.site.scratch.path("stop"), "").unwrap();
    terminal.press("\x15\r");
    terminal.expect("declined");
    terminal.expect("over");
    assert_eq!(terminal.calls(), 0);
}

on_hosts!(a_yes_typed_as_a_question_appears_or_is_swapped_answers_nothing: as_a_user = User);
fn a_yes_typed_as_a_question_appears_or_is_swapped_answers_nothing(site: Site) {
    let mut terminal = Terminal::open(site, ASKING);
    terminal.agent(
        "$VALET call s get_item & until [ -e swap ]; do sleep 0.02; done; kill $!; call delete_item",
    );
    terminal.expect(BELL);
    terminal.press("y\r");
    terminal.expect("Allow s get_item? ");
    fs::write(terminal.site.scratch.path("swap"), "").unwrap();
    terminal.expect("Withdrawn");
    terminal.press("y\r");
    terminal.expect("Allow s delete_item? ");
    terminal.press("\r");
    terminal.expect_status(1);
    assert_eq!(terminal.calls(), 0);
}

on_hosts!(keys_signals_and_sizes_reach_the_agent: all);
fn keys_signals_and_sizes_reach_the_agent(site: Site) {
    let mut terminal = Terminal::open(site, ASKING);
    let before = terminal.settings();
    terminal.press("$VALET run -- $FIXTURE signals\n");
    terminal.expect("listening");
    assert_ne!(terminal.settings(), before);
    terminal.press("\x03");
    terminal.expect("got 1 SIGINT");
    terminal.resize("31", "31");
    terminal.expect("SIGWINCH");
    let modern = "\x1b[200~é\x1b[201~\x1b[<0;3;4M\x1b[13;2u";
    terminal.press(&format!("{modern}\n"));
    terminal.expect(&format!("read {modern}"));
    terminal.press("stop\n");
    terminal.expect("Stopped");
    terminal.expect(PROMPT);
    assert_eq!(terminal.settings(), before);
    terminal.press("fg\n");
    terminal.expect("SIGCONT");
    terminal.press("quit\n");
    terminal.expect_status(0);
    assert_eq!(terminal.settings(), before);
}

on_hosts!(ctrl_z_puts_a_question_off_and_ctrl_c_refuses_it: all);
fn ctrl_z_puts_a_question_off_and_ctrl_c_refuses_it(site: Site) {
    let mut terminal = Terminal::open(site, ASKING);
    terminal.agent("call get_item; stty size; call delete_item; read never");
    terminal.expect(QUESTION);
    terminal.press("\x1a");
    assert!(!screen_after(&terminal.expect("Stopped")).alternate_screen());
    terminal.expect(PROMPT);
    terminal.press("bg\n");
    terminal.expect(PROMPT);
    terminal.press("echo the shell has $((6 * 7)) keys\n");
    assert!(!terminal.expect("has 42 keys").contains(BELL));
    terminal.press("fg\n");
    terminal.expect(QUESTION);
    terminal.resize("30", "90");
    terminal.press("y\r");
    terminal.expect("30 90");
    terminal.expect("Allow s delete_item? ");
    terminal.press("\x03");
    terminal.expect_status(130);
    assert_eq!(terminal.calls(), 1);
}

on_hosts!(the_terminal_is_restored_however_the_run_ends: as_a_user = User);
fn the_terminal_is_restored_however_the_run_ends(site: Site) {
    let mut terminal = Terminal::open(site, ASKING);
    let before = terminal.settings();
    for ending in ["agent killed", "terminated", "killed"] {
        terminal.agent("stty raw; printf '\\033[?1049h\\033[?25l\\033[?1003h'; call get_item");
        let mut output = terminal.expect(QUESTION);
        let agent = terminal.agents_shell();
        match ending {
            "agent killed" => kill(Pid::from_raw(agent as i32), Signal::SIGKILL).unwrap(),
            "terminated" => terminal.signal(Signal::SIGTERM),
            _ => terminal.signal(Signal::SIGKILL),
        }
        output += &terminal.expect(PROMPT);
        wait_until("the settings are back", || terminal.settings() == before);
        if ending != "killed" {
            let screen = screen_after(&output);
            assert!(
                !screen.alternate_screen() && !screen.hide_cursor(),
                "{ending}"
            );
            let untouched = screen_after("").input_mode_formatted();
            assert_eq!(screen.input_mode_formatted(), untouched);
        }
    }
}

on_hosts!(the_terminal_is_restored_when_the_run_is_killed_after_its_agent: all);
fn the_terminal_is_restored_when_the_run_is_killed_after_its_agent(site: Site) {
    let mut terminal = Terminal::open(site, ASKING);
    let before = terminal.settings();
    terminal.agent("echo up; read never");
    terminal.expect("up\r\n");
    wait_until("the terminal is raw", || terminal.settings() != before);
    let (valet, agent) = (terminal.valet(), terminal.agents_shell());
    let keeper = format!("/proc/{}", status(agent, "PPid").unwrap());
    // A dying process may close the agent's pty, and so end the agent, well before its other files.
    terminal.signal(Signal::SIGSTOP);
    terminal.expect(PROMPT);
    kill(Pid::from_raw(agent as i32), Signal::SIGKILL).unwrap();
    wait_until("the keeper is gone", || !fs::exists(&keeper).unwrap());
    let everybody = family(valet);
    terminal.signal(Signal::SIGKILL);
    wait_until("the settings are back", || terminal.settings() == before);
    wait_until("nothing is left", || {
        !everybody.iter().copied().any(is_alive)
    });
}

on_hosts!(redirected_streams_stay_the_agents_and_no_output_is_lost: as_a_user = User);
fn redirected_streams_stay_the_agents_and_no_output_is_lost(site: Site) {
    let mut terminal = Terminal::open(site, ASKING);
    terminal.press(
        "echo piped | $VALET run -- sh -c 'cat; $VALET call s get_item; seq 50000 >&2' >out\n",
    );
    terminal.expect(QUESTION);
    terminal.press("y\r");
    terminal.expect("1\r\n2\r\n");
    let numbers: String = (3..=50000).map(|n| format!("{n}\r\n")).collect();
    assert!(terminal.expect(PROMPT) == numbers);
    let out = fs::read_to_string(terminal.site.scratch.path("out")).unwrap();
    assert_eq!(out, "piped\nget_item\n");

    // Whatever reads the pipe may want the terminal too.
    terminal.press("$VALET run -- $VALET call s get_item | cat\n");
    terminal.expect("nobody to ask");
}

on_hosts!(an_approver_leaves_a_question_to_the_terminal: as_a_user = User);
fn an_approver_leaves_a_question_to_the_terminal(site: Site) {
    let approver = "approver = ['sh', '-c', 'grep -q get_item || exit 75']";
    let mut terminal = Terminal::open(site, &format!("{approver}\n{ASKING}"));
    terminal.agent("call get_item && call delete_item");
    assert_contains(&terminal.expect(QUESTION), "Allow s delete_item");
    terminal.press("y\r");
    terminal.expect_status(0);
    terminal.press("$VALET audit\n");
    terminal.expect("answered by approver");
    terminal.expect("answered by terminal");
}

on_hosts!(no_output_holds_up_calls_keys_or_signals: as_a_user = User);
fn no_output_holds_up_calls_keys_or_signals(site: Site) {
    let mut terminal = Terminal::open(site, &ASKING.replace("'confirm'", "'allow'"));
    terminal.resize("500", "500");
    for (costly, ending) in [("x\\033[65535b", "Ctrl-C"), ("\\033[2J", "SIGTERM")] {
        let calls = terminal.site.scratch.path(ending);
        terminal.agent(&format!(
            "printf '\\033[?1049h'; yes \"$(printf '{costly}')\" | head -c 2000\n\
             (call get_item && call get_item && touch {ending}) >/dev/null &\n\
             yes \"$(printf '{costly}')\" | head -c 50000000"
        ));
        wait_until("both calls are answered", || calls.exists());
        match ending {
            "Ctrl-C" => terminal.press("\x03"),
            _ => terminal.signal(Signal::SIGTERM),
        }
        terminal.expect_status(if ending == "Ctrl-C" { 130 } else { 143 });
    }
}

on_hosts!(a_refused_host_is_shown_while_the_agent_has_the_screen: as_a_user = User);
fn a_refused_host_is_shown_while_the_agent_has_the_screen(site: Site) {
    let mut terminal = Terminal::open(site, "");
    for asks in [true, false] {
        let attempt = format!("ask_on_terminal = {asks}\nagent.network = []");
        terminal.site.attempt(&attempt);
        terminal.agent("getent ahostsv4 unlisted.test; read done");
        terminal.expect("refused unlisted.test to the agent");
        terminal.press("\n");
        terminal.expect_status(0);
    }
}
