import os
import shlex
from pathlib import Path

import click

from netlift.options import config_option
from netlift.starter import LOCAL_URL, ServedModel, served_model, starter_config
from proxy.errors import NetliftError


@click.command()
@click.argument("model_a")
@click.argument("model_b")
@click.option("--base-url", metavar="URL", help="The server of both models, with its /v1.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds that server's key.")
@click.option("--base-url-b", metavar="URL", help="The server of MODEL_B, if it has its own.")
@click.option("--api-key-env-b", metavar="NAME", help="The variable that holds MODEL_B's key.")
@config_option
def command(
    model_a: str,
    model_b: str,
    base_url: str | None,
    api_key_env: str | None,
    base_url_b: str | None,
    api_key_env_b: str | None,
    config_path: Path,
) -> None:
    """Write a config that compares MODEL_B with MODEL_A, the control.

    Well-known names (gpt-…, claude-…, gemini-…) go to their vendor unless a URL is given.
    bedrock/NAME, vertex_ai/NAME, azure/NAME and ollama/NAME go to that provider.
    """
    control = served_model(model_a, base_url, api_key_env)
    rival = served_model(model_b, base_url_b or base_url, api_key_env_b)
    # One server's key must not be sent to another.
    if not api_key_env_b and _server(rival) == _server(control):
        rival = served_model(model_b, base_url_b or base_url, api_key_env)
    try:
        with config_path.open("x", encoding="utf-8") as file:
            file.write(starter_config(control, rival))
    except FileExistsError:
        raise NetliftError(
            f"{config_path} exists already; edit it, or give --config FILE"
        ) from None
    except OSError as error:
        raise NetliftError(f"cannot write {config_path}: {error.strerror}") from None

    lines = [f"Wrote {config_path}."]
    for arm, url in ((control, base_url), (rival, base_url_b or base_url)):
        guessed = " (a guess: edit base_url)" if not url and _server(arm) == LOCAL_URL else ""
        lines.append(f"  {arm.model} is served by {_server(arm)}{guessed}")
    variables = sorted({name for arm in (control, rival) if (name := arm.upstream.api_key_env)})
    option = f" --config {shlex.quote(str(config_path))}" * (config_path != Path("netlift.toml"))
    lines += ["Next:", *(f"  export {name}=..." for name in variables if not os.getenv(name))]
    lines += [f"  netlift {step}{option}" for step in ("check", "connect CLIENT", "serve")]
    click.echo("\n".join(lines), err=True)


def _server(arm: ServedModel) -> str | None:
    return arm.upstream.base_url or arm.upstream.provider
