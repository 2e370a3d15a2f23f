"""A real agent works through the proxy. The file that it wrote must tell the same story."""

import pytest

from tests.agents.drive import TASK
from tests.agents.test_real_clients import drive, opt_in, run_isolated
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


@opt_in
def test_opencodes_database_imports_as_the_proxy_logged_it(tmp_path):
    logged, _ = drive(tmp_path, "opencode", "native")
    desk = Desk(tmp_path / "imported")
    assert desk.take(tmp_path / ".local/share/opencode/opencode.db")["damaged"] == 0
    assert desk.turns() == [logged]


@opt_in
def test_a_plan_that_claude_code_carries_out_in_a_fresh_context_is_one_session(tmp_path):
    (served,) = run_isolated(tmp_path, "drive_plan")
    assert len(list(tmp_path.glob(".claude/projects/*/*.jsonl"))) == 2
    desk = Desk(tmp_path / "imported")
    desk.take(tmp_path / ".claude/projects")
    (imported,) = desk.sessions()
    for session in (served, imported):
        main = [turn for turn in session["turns"] if turn["kind"] == "main"]
        assert [turn["human_text"] for turn in main] == [TASK, None, None]
        assert not any(turn["interventions"] for turn in main)
    assert {turn["arm"] for turn in served["turns"] if turn["kind"] == "main"} == {served["arm"]}
