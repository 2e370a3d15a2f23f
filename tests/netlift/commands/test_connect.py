"""The name that `connect` chooses, the ways out that it offers, and the files that it writes."""

import json
import shlex
import tomllib

import pytest
from click.testing import CliRunner

from netlift.cli import main
from proxy.config import load_config


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "NETLIFT_KEY"):
        monkeypatch.delenv(variable, raising=False)
    return lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def connect(run):
    run("init claude-sonnet-4-6 gpt-5.4")
    return lambda line: run(f"connect {line}")


def stored(home, client):
    if client == "codex":
        return tomllib.loads((home / ".codex/config.toml").read_text())
    if client == "opencode":
        return json.loads((home / ".config/opencode/opencode.json").read_text())
    return json.loads((home / ".claude/settings.json").read_text())


@pytest.mark.parametrize(
    ("models", "client", "name", "words"),
    [
        ("claude-haiku-4-5 gpt-5.4", "codex", "gpt-5.5@coder", "favours gpt-5-4 over claude"),
        ("claude-haiku-4-5 gpt-6-sol", "codex", "gpt-6-sol@coder", "favours gpt-6-sol over claude"),
        ("gpt-5.5 gpt-6-sol", "codex", "gpt-5.5@coder", "favours gpt-5-5 over gpt-6-sol"),
        ("gpt-5.4 claude-opus-5", "claude-code", "claude-opus-5", "favours claude-opus-5 over"),
        ("gpt-5.4 bedrock/us.anthropic.claude-opus-5", "claude-code", "claude-opus-5@coder", "fav"),
        ("gpt-5.4 grok-4.7", "claude-code", "claude-sonnet-4-6@coder", "for claude-sonnet-4-6.\n"),
        ("gpt-5.4 gpt-4", "claude-code", "coder", "no context window below 100,000"),
        ("gpt-5.4 claude-opus-5", "opencode", "coder", ""),
        ("gpt-5.4 gpt-5.5", "opencode", "gpt-5.4", "favours gpt-5-4 over gpt-5-5"),
    ],
)
def test_a_client_gets_a_name_that_it_knows(run, tmp_path, models, client, name, words):
    run(f"init {models}")
    said = run(f"connect {client} --write").stderr
    settings = stored(tmp_path, client)
    given = settings.get("model") or settings["env"]["ANTHROPIC_MODEL"]
    assert (given.removeprefix("netlift/"), words in said) == (name, True), said
    assert load_config("netlift.toml").claimant(name) == "coder"


def test_a_name_that_the_client_does_not_know_is_warned_of(connect):
    assert "does not know the name coder" in connect("codex --model coder").stderr


def test_the_window_is_lowered_to_the_smallest_arms_and_never_raised(run):
    run("init gpt-5.5 claude-haiku-4-5")
    assert tomllib.loads(run("connect codex").stdout)["model_context_window"] == 200_000
    run("init gpt-5.5 claude-opus-5 --config large.toml")
    assert "window" not in run("connect codex --config large.toml").stdout


@pytest.mark.parametrize("client", ["codex", "claude-code", "opencode", "qwen-code", "pi"])
def test_pinning_and_opting_out(connect, client):
    plain = connect(client)
    assert ("--pin ARM" in plain.stderr, "--opt-out" in plain.stderr) == (True, True)
    assert "x-netlift" not in plain.stdout
    assert "x-netlift-arm" in connect(f"{client} --pin gpt-5-4").stdout
    assert "x-netlift-opt-out" in connect(f"{client} --opt-out").stdout


@pytest.mark.parametrize(
    ("line", "cause"), [("aider --opt-out", "keys add"), ("codex --pin gone", "no arm 'gone'")]
)
def test_a_way_out_that_would_not_work_is_refused(connect, line, cause):
    result = connect(line)
    assert (result.exit_code, result.stdout, cause in result.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_writing_keeps_the_rest_and_a_backup(connect, tmp_path, encoding, line_end):
    (path := tmp_path / ".codex/config.toml").parent.mkdir()
    text = '# Mine, café\nmodel = "o3"\n\n[model_providers.own]\nname = "own"\n\n[tui]\ntheme = "x"'
    path.write_bytes(before := text.replace("\n", line_end).encode(encoding))
    assert "config.toml.netlift-1.bak" in connect("codex --write --pin gpt-5-4").stderr
    assert "x-netlift-arm" in path.read_text()
    connect("codex --write")
    assert "up to date" in connect("codex --write").stderr
    expected = tomllib.loads(connect("codex").stdout) | {"tui": {"theme": "x"}}
    expected["model_providers"]["own"] = {"name": "own"}
    assert stored(tmp_path, "codex") == expected
    assert path.read_bytes().startswith(f"# Mine, café{line_end}".encode())
    first, _ = sorted(path.parent.glob("*.bak"))
    assert first.read_bytes() == before


def test_claude_codes_own_headers_outlast_an_opt_out(connect, tmp_path):
    (path := tmp_path / ".claude/settings.json").parent.mkdir()
    path.write_text(json.dumps({"theme": "dark", "env": {"ANTHROPIC_CUSTOM_HEADERS": "team: a"}}))
    for flag, headers in (("--opt-out", "team: a\nx-netlift-opt-out: 1"), ("", "team: a")):
        connect(f"claude-code --write {flag}")
        settings = stored(tmp_path, "claude-code")
        assert (settings["theme"], settings["env"]["ANTHROPIC_CUSTOM_HEADERS"]) == ("dark", headers)


@pytest.mark.parametrize("content", [b'{"a": 1, // mine\n}', b"[]", b"\xff{"])
def test_a_file_that_cannot_be_read_stops_every_write(connect, tmp_path, content):
    (path := tmp_path / ".pi/agent/settings.json").parent.mkdir(parents=True)
    path.write_bytes(content)
    result = connect("pi --write")
    assert (result.exit_code, f"cannot read {path}" in result.stderr) == (2, True)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [content]


def test_a_key_is_written_to_a_private_file_and_not_shown(run, connect, tmp_path):
    key = run("keys add ada").stdout.strip()
    assert "NETLIFT_KEY" in connect("opencode --write").stderr
    assert not (tmp_path / ".config").exists()
    assert key not in connect(f"opencode --write --key {key}").output
    assert stored(tmp_path, "opencode")["provider"]["netlift"]["options"]["apiKey"] == key
    assert (tmp_path / ".config/opencode/opencode.json").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("client", ["aider", "cline"])
def test_settings_for_a_shell_or_a_form_are_printed_instead(connect, tmp_path, client):
    result = connect(f"{client} --write")
    assert (":8400/v1" in result.stdout, "not written" in result.stderr) == (True, True)
    assert [path.name for path in tmp_path.iterdir()] == ["netlift.toml"]


@pytest.mark.parametrize("client", ["claude-code", "codex", "opencode"])
@pytest.mark.parametrize("login", ["", "forward_credentials = true"])
def test_a_colleague_with_no_config_gets_the_same_settings(run, tmp_path, client, login):
    run("init claude-haiku-4-5 gpt-5.4")
    config, url = tmp_path / "netlift.toml", "--url https://netlift.example.com"
    text = config.read_text().replace('api_key_env = "OPENAI_API_KEY"', login)
    config.write_text(f"{text}context_window = 150000\n")
    key = run("keys add ann").stdout.strip()
    expected = run(f"connect {client} {url} --key {key}")
    line = expected.stderr.partition("others can run: netlift ")[2].splitlines()[0]
    assert key not in line and "150000" in expected.stdout
    config.unlink()
    assert "give --url and --model" in run(f"connect {client} {url}").stderr
    assert "asks for a key" in run(line).stderr
    line = line.replace("YOUR_NETLIFT_KEY", key)
    assert run(line.removesuffix("--write")).stdout == expected.stdout
    assert run(line).exit_code == 0 and key in json.dumps(stored(tmp_path, client))
