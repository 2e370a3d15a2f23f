import json
import shlex
import tomllib

import pytest
from click.testing import CliRunner

from netlift.cli import main
from proxy.clients import CLIENTS

CONFIG = """
[server]
{server}
[upstreams.local]
base_url = "http://127.0.0.1:8000/v1"
{upstream}
[experiments.coder]
models = {models}
control = "a"
arms.a = {{ upstream = "local", model = "big", context_window = 128000 }}
arms.b = {{ upstream = "local", model = "small", context_window = 64000 }}
arms.c = {{ upstream = "local", model = "old", context_window = 8000, weight = 0 }}
"""


@pytest.fixture
def connect(tmp_path):
    def run(*arguments, server="", upstream="", models=("gpt-*", "coder")):
        path = tmp_path / "netlift.toml"
        path.write_text(CONFIG.format(server=server, upstream=upstream, models=json.dumps(models)))
        return CliRunner().invoke(main, ["connect", *arguments, "--config", str(path)])

    return run


def variables(text):
    return dict(word.split("=", 1) for word in shlex.split(text, comments=True) if "=" in word)


@pytest.mark.parametrize("client", [*CLIENTS, "other"])
def test_every_client_is_sent_to_the_configured_port(connect, client):
    printed = connect(client, server='host = "0.0.0.0"\nport = 9100')
    assert printed.exit_code == 0
    assert "http://127.0.0.1:9100" in printed.stdout


def test_codex_gets_the_smallest_live_window_and_the_public_url(connect):
    printed = connect("codex", "--url", "https://netlift.example.com/v1/")
    settings = tomllib.loads(printed.stdout)
    assert (settings["model"], settings["model_context_window"]) == ("gpt-5.5@coder", 64000)
    assert settings["model_providers"]["netlift"]["base_url"] == "https://netlift.example.com/v1"


def test_a_forwarded_login_is_left_in_place(connect):
    forwarded = {"upstream": "forward_credentials = true"}
    assert "ANTHROPIC_AUTH_TOKEN" in variables(connect("claude-code").stdout)
    assert "ANTHROPIC_AUTH_TOKEN" not in variables(connect("claude-code", **forwarded).stdout)
    assert "requires_openai_auth = true" in connect("codex", **forwarded).stdout


@pytest.mark.parametrize("client", [*CLIENTS, "other"])
def test_a_key_is_asked_for_once_one_exists(connect, tmp_path, client):
    assert "YOUR_NETLIFT_KEY" not in connect(client).output
    CliRunner().invoke(main, ["keys", "add", "ada", "--config", str(tmp_path / "netlift.toml")])
    assert "YOUR_NETLIFT_KEY" in connect(client).stdout
    assert "x-netlift-key" in connect(client, upstream="forward_credentials = true").output


def test_a_model_name_stays_text(connect):
    name = "gpt-\"$(x)' é"
    assert variables(connect("claude-code", "--model", name).stdout)["ANTHROPIC_MODEL"] == name
    assert tomllib.loads(connect("codex", "--model", name).stdout)["model"] == name


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (["cursor"], {}, "claude-code"),
        (["pi"], {"models": ["gpt-*"]}, "give --model"),
        (["pi", "--model", "llama"], {}, "no experiment claims"),
        (["pi", "--experiment", "writer"], {}, "defined: coder"),
        (["pi", "--url", "localhost:8400"], {}, "full URL"),
        (["pi"], {"server": "port = 0"}, "give --url"),
    ],
)
def test_refusals_name_the_cause(connect, arguments, options, cause):
    printed = connect(*arguments, **options)
    assert (printed.exit_code, printed.stdout) == (2, "")
    assert cause in printed.stderr
