from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import click

from netlift.experiments import choose_experiment
from netlift.options import config_option, experiment_option
from proxy.clients import CLIENTS, known_client
from proxy.clients.settings import Connection
from proxy.config import Config, load_config
from proxy.errors import NetliftError
from proxy.store.keys import read_keys
from proxy.store.log import Log, LogUnavailable

_KEY = "YOUR_NETLIFT_KEY"
_CLIENTS = (*CLIENTS, "other")


@click.command(epilog="\b\nCLIENT is one of:\n  " + "\n  ".join(_CLIENTS))
@click.argument("client", type=click.Choice(_CLIENTS, case_sensitive=False), metavar="CLIENT")
@click.option("--model", metavar="NAME", help="What the client asks for. Default: from the config.")
@click.option("--url", metavar="URL", help="Where clients reach netlift. Default: from the config.")
@experiment_option
@config_option
def command(
    client: str, model: str | None, url: str | None, experiment: str | None, config_path: Path
) -> None:
    """Print the settings that point an agent client at netlift."""
    config = load_config(config_path)
    if experiment or not model:
        experiment = choose_experiment(config, config_path, experiment)
        model = model or _default_model(config.experiments[experiment].models)
    claimant = config.claimant(model)
    if claimant is None or (experiment and claimant != experiment):
        owner = (
            f"experiment {experiment!r} does not claim" if experiment else "no experiment claims"
        )
        raise NetliftError(f"{owner} the model {model!r}; give a name that fits its `models`")
    arms = [arm for arm in config.experiments[claimant].arms.values() if arm.weight]
    connection = Connection(
        url=_root(url) if url else _listening_url(config),
        model=model,
        key=_KEY if _has_keys(config) else None,
        own_login=any(config.upstreams[arm.upstream].forward_credentials for arm in arms),
        context_window=min((a.context_window for a in arms if a.context_window), default=None),
    )
    settings = known_client(client).settings(connection)
    click.echo("\n\n".join(f"# In {setting.place}\n{setting.text}" for setting in settings))
    if connection.headers and not any(_KEY in setting.text for setting in settings):
        click.echo(f"Each request must also carry the header x-netlift-key: {_KEY}", err=True)


def _has_keys(config: Config) -> bool:
    try:
        with Log(config.storage.url) as log:
            return bool(read_keys(log))
    except LogUnavailable:
        raise
    except NetliftError:
        return False  # there is no log yet


def _default_model(models: Sequence[str]) -> str:
    for model in models:
        if set(model).isdisjoint("*?["):
            return model
    raise NetliftError(f"give --model with a name that fits {' or '.join(models)}")


def _listening_url(config: Config) -> str:
    server = config.server
    if not server.port:
        raise NetliftError("server.port is 0, so the port changes at each start; give --url")
    host = "127.0.0.1" if server.host in ("", "0.0.0.0", "::") else server.host
    scheme = "https" if server.tls_certificate else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{server.port}"


def _root(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        parts = None
    if not (parts and parts.scheme in ("http", "https") and parts.hostname):
        raise NetliftError("--url needs a full URL, such as https://netlift.example.com")
    return parts.geturl().rstrip("/").removesuffix("/v1")
