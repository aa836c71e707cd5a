import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from . import clis
from .box import Box


@pytest.fixture
def new_box(tools: Path, valet: Path, fixture_server: Path) -> Iterator[Callable[..., Box]]:
    with ExitStack() as boxes:
        yield lambda user=None: boxes.enter_context(Box(tools, [valet, fixture_server], user))


@pytest.fixture
def box(new_box: Callable[..., Box]) -> Box:
    return new_box()


@pytest.fixture(params=clis.ALL, ids=lambda kind: kind.program)
def kind(request: pytest.FixtureRequest) -> type[clis.Cli]:
    """Runs the test once for each CLI."""
    return request.param


@pytest.fixture
def plain_user() -> str:
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    return "nobody"
