"""A person at a terminal, played through tmux."""

import re
import tomllib

import pytest

from .box import Terminal, until
from .clis import Claude
from .model import LAST_WORDS, Call


def test_the_tutorial(box, repo):
    page = (repo / "docs/tutorial.md").read_text()
    blocks = re.findall(r"```(\w+)\n(.*?)\n```", page, re.DOTALL)
    config, init, attempt, check, listed, run, question, audit = (text for _, text in blocks)
    Claude(box)
    box.write(".mcp.json", config)
    box.run("git", "commit", "--allow-empty", "-m", "Begin")
    branch = {"repo_path": str(box.work), "branch_name": "try-valet"}
    box.model.play(Call("everything", "get-env"), Call("git", "git_create_branch", branch))
    first = Terminal(box, "only")

    first.run(init)
    assert tomllib.loads((box.work / "valet.toml").read_text()) == tomllib.loads(attempt)
    checked = " ".join(first.run(check).split())
    assert all(line in checked for line in listed.splitlines()), checked

    first.begin(run)
    first.expect(question)
    assert '"branch_name": "try-valet"' in first.screen()
    assert "try-valet" not in box.run("git", "branch").stdout
    first.enter("y")
    assert LAST_WORDS in first.end()

    assert "try-valet" in box.run("git", "branch").stdout
    assert "API_TOKEN" in box.model.results[0] and "[redacted" not in box.model.results[0]
    assert not any("a-made-up-token" in turn.text for turn in box.model.turns)
    table = first.run(audit)
    assert re.search(r"get-env +allow .*ok", table), table
    assert re.search(r"git_create_branch +confirm .*ok", table), table


@pytest.mark.parametrize("own_pty", ["false", "true"])
def test_an_interactive_session_works_as_without_us(box, kind, own_pty):
    cli = kind(box, own_servers=("mine",))
    server = '[servers.tools]\ncommand = "fixture"\nallow = ["create_item"]\n'
    box.write(
        "valet.toml", f'ask_on_terminal = {own_pty}\ncontext.session = "It is Tuesday."\n{server}'
    )
    terminal = Terminal(box, "only")

    def ask(turn: int) -> None:
        box.model.play(*[Call("tools", "create_item")] * turn)
        terminal.type_until_shown(f"request-{turn}")
        terminal.press_until("Enter", "the CLI asks the model", lambda: box.model.turns)
        terminal.expect(f"{LAST_WORDS} Calls: {turn}")
        assert "create_item" in box.model.results[-1]

    terminal.enter(f"mcp-valet run -c valet.toml -- {cli.program}")
    terminal.expect(cli.greeting)
    ask(1)
    assert "It is Tuesday." in box.model.turns[0].text

    terminal.tmux("resize-window", "-x", "170")
    until("the CLI redraws", lambda: terminal.widest() > 150, terminal.screen)

    terminal.press_until("C-z", "the shell is back", terminal.at_shell)
    terminal.expect("Stopped")
    terminal.enter("echo $((6 * 7)) from the shell")
    terminal.expect("42 from the shell")
    terminal.enter("fg")
    until("the CLI is back", lambda: not terminal.at_shell() and terminal.is_raw(), terminal.screen)
    ask(2)

    # Ctrl-C is the CLI's to interpret: the first one only clears what was typed.
    terminal.type_until_shown("never-sent")
    terminal.press("C-c")
    until("the input is cleared", lambda: "never-sent" not in terminal.screen(), terminal.screen)
    assert not terminal.at_shell()
    terminal.press_until("C-c", "the CLI ends", terminal.at_shell)
    assert [call["outcome"] for call in box.audit()] == ["ok", "ok"]
    assert cli.started() == []
    assert list(box.tmp.glob("mcp-valet-*")) == []
