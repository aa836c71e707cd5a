"""The set-up is a fair one: what mcp-valet must prevent does happen without it."""

from .clis import KEY, OWN_INSTRUCTIONS, PROJECT_INSTRUCTIONS


def test_without_mcp_valet_the_other_servers_start(box, kind):
    cli = kind(box, own_servers=("mine",))
    cli.plant("planted")
    box.run(*cli.command())

    assert cli.started() == ["own-mine", "planted-planted"]
    assert KEY in box.model.credentials
    assert OWN_INSTRUCTIONS in box.model.turns[0].text
    assert PROJECT_INSTRUCTIONS in box.model.turns[0].text
