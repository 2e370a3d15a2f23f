from pathlib import Path
from urllib.parse import urlsplit

import click

from analysis.text import printable
from netlift.connect.naming import best_name, live_arms, prompt_note, stated_window
from netlift.connect.writing import write_settings
from netlift.experiments import choose_experiment
from netlift.options import config_option, experiment_option
from proxy.clients import CLIENTS, Client, known_client
from proxy.clients.settings import Connection, Setting
from proxy.config import Config, load_config
from proxy.errors import NetliftError
from proxy.store.keys import read_keys
from proxy.store.log import Log, LogUnavailable

_KEY = "YOUR_NETLIFT_KEY"
_CLIENTS = (*CLIENTS, "other")


@click.command(epilog="\b\nCLIENT is one of:\n  " + "\n  ".join(_CLIENTS))
@click.argument("name", type=click.Choice(_CLIENTS, case_sensitive=False), metavar="CLIENT")
@click.option(
    "--model",
    metavar="NAME",
    help="What the client asks for. Default: a name under which it uses its full prompt and tools.",
)
@click.option("--url", metavar="URL", help="Where clients reach netlift. Default: from the config.")
@click.option(
    "--key",
    metavar="KEY",
    envvar="NETLIFT_KEY",
    help="Your key from `netlift keys add`. Default: the variable NETLIFT_KEY.",
)
@click.option("--pin", metavar="ARM", help="Always use this arm. Such sessions are not enrolled.")
@click.option("--opt-out", is_flag=True, help="Have netlift log nothing from this client.")
@click.option("--write", is_flag=True, help="Change the client's files, and keep a backup of each.")
@experiment_option
@config_option
def command(
    name: str,
    model: str | None,
    url: str | None,
    key: str | None,
    pin: str | None,
    opt_out: bool,
    write: bool,
    experiment: str | None,
    config_path: Path,
) -> None:
    """Print or write the settings that point an agent client at netlift."""
    config, client = load_config(config_path), known_client(name)
    if experiment or not model:
        experiment = choose_experiment(config, config_path, experiment)
        if not (model := model or best_name(config, experiment, client)):
            patterns = " or ".join(config.experiments[experiment].models)
            raise NetliftError(f"give --model with a name that fits {patterns}")
    experiment = _claimant(config, model, experiment)
    arms = live_arms(config, experiment)
    if pin is not None and pin not in (known := config.experiments[experiment].arms):
        raise NetliftError(f"there is no arm {pin!r} to pin (defined: {', '.join(known)})")
    if not key and _has_keys(config):
        if write:
            raise NetliftError("this proxy asks for a key; give yours in NETLIFT_KEY or with --key")
        key = _KEY
    connection = Connection(
        url=_root(url) if url else _listening_url(config),
        model=model,
        key=key and key.strip(),
        own_login=any(config.upstreams[arm.upstream].forward_credentials for arm in arms.values()),
        context_window=stated_window(config, experiment, client, model),
        pinned_arm=pin,
        opt_out=opt_out,
    )
    if (pin or opt_out) and not _sends_headers(client):
        raise NetliftError(
            f"{name} has no setting for a header; use a key from `netlift keys add NAME --pin ARM` "
            "or `netlift keys add NAME --opt-out`"
        )
    settings = client.settings(connection)
    notes = []
    if write:
        settings = client.stored_settings(connection) if client.stored_settings else settings
        notes += write_settings([setting for setting in settings if setting.is_file])
        if settings := [setting for setting in settings if not setting.is_file]:
            notes.append("The lines above are for no file of its own, and were not written.")
    _print(settings)
    if connection.headers and not _sends_headers(client):
        notes.append(f"Each request must also carry the header x-netlift-key: {_KEY}")
    notes += filter(None, [prompt_note(config, experiment, client, model)])
    notes += _ways_out(client, list(arms))
    click.echo("\n" * bool(settings) + "\n".join(map(printable, notes)), err=True)


def _print(settings: list[Setting]) -> None:
    if settings:
        click.echo("\n\n".join(f"# In {setting.place}\n{setting.text}" for setting in settings))


def _sends_headers(client: Client) -> bool:
    plain = Connection("", "")
    return [s.text for s in client.settings(plain)] != [
        s.text for s in client.settings(plain._replace(opt_out=True))
    ]


def _ways_out(client: Client, arms: list[str]) -> list[str]:
    how = "run this again with" if _sends_headers(client) else "use a key made with"
    return [
        f"To pin an arm ({', '.join(arms)}), {how} --pin ARM, or send x-netlift-arm: ARM.",
        f"To opt out of the log, {how} --opt-out, or send x-netlift-opt-out: 1.",
    ]


def _claimant(config: Config, model: str, experiment: str | None) -> str:
    claimant = config.claimant(model)
    if claimant is None or (experiment and claimant != experiment):
        owner = (
            f"experiment {experiment!r} does not claim" if experiment else "no experiment claims"
        )
        raise NetliftError(f"{owner} the model {model!r}; give a name that fits its `models`")
    return claimant


def _has_keys(config: Config) -> bool:
    try:
        with Log(config.storage.url) as log:
            return bool(read_keys(log))
    except LogUnavailable:
        raise
    except NetliftError:
        return False  # there is no log yet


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
