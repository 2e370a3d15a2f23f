"""A real agent works through the proxy. The file that it wrote must tell the same story."""

import pytest

from tests.agents.test_real_clients import drive, opt_in
from tests.support.transcripts import Desk


@pytest.mark.parametrize(
    ("client", "mode", "folder"),
    [
        ("mini-swe-agent", "native", ".config/mini-swe-agent"),
        pytest.param("mini-swe-agent", "text", ".config/mini-swe-agent", marks=opt_in),
        pytest.param("codex", "native", ".codex/sessions", marks=opt_in),
        pytest.param("codex", "code", ".codex/sessions", marks=opt_in),
        pytest.param("claude-code", "native", ".claude/projects", marks=opt_in),
    ],
)
def test_a_file_imports_as_the_proxy_logged_it(tmp_path, client, mode, folder):
    logged, _ = drive(tmp_path, client, mode)
    desk = Desk(tmp_path / "imported")
    assert desk.take(tmp_path / folder)["damaged"] == 0
    assert desk.turns() == [logged]
