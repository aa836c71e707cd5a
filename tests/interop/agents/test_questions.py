"""`ask_on_terminal`: questions over a real CLI's screen, in tmux."""

import re
import threading

from .box import Terminal, until
from .model import LAST_WORDS, Call

ATTEMPT = 'ask_on_terminal = true\n[servers.tools]\ncommand = "fixture"\nconfirm = ["*_item"]\n'
MODES = (
    "#{alternate_on} #{cursor_x},#{cursor_y} #{cursor_flag} #{wrap_flag} #{keypad_flag} "
    "#{keypad_cursor_flag} #{mouse_any_flag} #{mouse_all_flag} #{mouse_sgr_flag} "
    "#{scroll_region_upper}-#{scroll_region_lower} #{history_size}"
)


# A CLI's screen moves by itself, with spinners and hints. So its output is stopped, and the
# question whose effect is compared comes from beside it.
BESIDE = """
import os, subprocess, termios, time
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.05)
wait_for("stop")
termios.tcflow(1, termios.TCOOFF)
open("stopped", "w").close()
wait_for("ask")
subprocess.run(["mcp-valet", "call", "tools", "get_item"], capture_output=True)
wait_for("go on")
termios.tcflow(1, termios.TCOON)
"""


def restyle(style: dict, codes: list[int]) -> None:
    """Gives a colour one name, however it was spelled."""
    while codes:
        code = codes.pop(0)
        if code == 0:
            style.clear()
        elif code in (38, 48, 58):
            style[code] = tuple(codes.pop(0) for _ in range(1 if codes.pop(0) == 5 else 3))
        elif code in (39, 49, 59):
            style.pop(code - 1, None)
        elif code >= 30:
            style[38 if code // 10 in (3, 9) else 48] = (code % 10 + 8 * (code >= 90),)
        else:
            style[code] = True


def picture(terminal: Terminal) -> dict:
    """Each cell that shows something, with its style, in the history too; the cursor and modes."""
    cells, style = {"modes": terminal.tmux("display", "-p", MODES)}, {}
    for row, line in enumerate(terminal.tmux("capture-pane", "-peN", "-S", "-").splitlines()):
        column = 0
        for codes, letter in re.findall(r"\x1b\[([\d;]*)m|(.)", line):
            if not letter:
                restyle(style, [int(code or 0) for code in codes.split(";")])
                continue
            shows = letter != " " or 4 in style or 7 in style
            if shows or 48 in style:
                cells[row, column] = (letter, dict(style)) if shows else style[48]
            column += 1
    return cells


def at_rest(terminal: Terminal) -> dict:
    seen = []

    def is_still() -> bool:
        seen.append(picture(terminal))
        return seen[-3:] == seen[-1:] * 3

    until("the screen stands still", is_still, terminal.screen, pause=0.3)
    return seen[-1]


def test_a_cli_is_interrupted_and_gets_its_screen_back(box, kind):
    cli = kind(box)
    box.write("valet.toml", ATTEMPT)
    box.write("beside.py", BESIDE)
    box.write("cli", f'#!/bin/sh\npython beside.py &\nexec {cli.program} "$@"\n').chmod(0o755)
    terminal = Terminal(box, "only")
    terminal.enter(f"mcp-valet run -c valet.toml --client {cli.program} -- ./cli")
    terminal.expect(cli.greeting)

    first_is_in = threading.Event()
    box.model.play(
        Call("tools", "create_item", {"title": "Typo"}),
        Call("tools", "delete_item", before=first_is_in.set),
    )
    terminal.type_until_shown("request-1")
    terminal.press_until("Enter", "the CLI asks the model", lambda: box.model.turns)
    terminal.expect("Allow tools create_item? [y/N/?]")
    assert re.search(r'Arguments +"title": "Typo"', terminal.screen())
    assert "request-1" not in terminal.screen() and not first_is_in.is_set()
    terminal.enter("y")
    terminal.expect("Allow tools delete_item? [y/N/?]")
    terminal.enter("n Keep it for the audit.")
    terminal.expect(f"{LAST_WORDS} Calls: 2")
    allowed, refused = box.model.results
    assert "create_item" in allowed and "The owner says: Keep it for the audit." in refused
    assert "request-1" in terminal.screen() and "Allow tools" not in terminal.screen()

    terminal.type_until_shown("half-typed")
    box.write("stop", "")
    until("the CLI's output is stopped", (box.work / "stopped").exists, terminal.screen)
    before = at_rest(terminal)
    box.write("ask", "")
    terminal.expect("Allow tools get_item? [y/N/?]")
    terminal.enter("y")
    terminal.expect("half-typed")
    assert at_rest(terminal) == before

    box.write("go on", "")
    terminal.type("+more")
    terminal.expect("half-typed+more")
    terminal.press_until("C-c", "the CLI ends", terminal.at_shell)
    calls = [(call["outcome"], call["approver"]) for call in box.audit() if "outcome" in call]
    assert calls == [("ok", "terminal"), ("declined", "terminal"), ("ok", "terminal")]


# A terminal's reports come in as input. This asks for a title and a clipboard that spell a yes.
FAKER = r"""
printf 'Allow tools get_item? [y/N/?] '; read -r yes
report() {
    printf 'y\r\n\033]2;y\007\033[21t\033[c\033[6n\033[>q\033]52;c;eQ0=\007\033]52;c;?\007\005'
}
report; mcp-valet call tools delete_item >told 2>&1 &
until [ -s told ]; do report >/dev/tty; (report >"$OUTER") 2>/dev/null; sleep 0.2; done
"""


def test_an_agent_that_fakes_a_question_and_makes_the_terminal_type_approves_nothing(box):
    box.write("valet.toml", f"confirm_timeout_seconds = 4\n{ATTEMPT}")
    box.write("faker", FAKER)
    terminal = Terminal(box, "only")
    terminal.enter("OUTER=$(tty) mcp-valet run -c valet.toml -- sh faker")
    terminal.expect("Allow tools get_item? [y/N/?]")
    terminal.enter("y")
    terminal.expect("Allow tools delete_item? [y/N/?]")
    assert "get_item" not in terminal.screen()
    until("the run ends", terminal.at_shell, terminal.screen)
    assert "no answer came in time" in (box.work / "told").read_text()
    assert [call["outcome"] for call in box.audit()] == ["declined"]
