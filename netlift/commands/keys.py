import time
from datetime import UTC, datetime
from pathlib import Path

import click

from netlift.options import config_option
from proxy.config import Config, load_config
from proxy.errors import NetliftError
from proxy.store.keys import (
    KEY_PREFIX,
    ServiceKey,
    add_key,
    add_service_key,
    all_keys,
    key_id,
    read_keys,
    revoke_keys,
)
from proxy.store.log import Log
from proxy.store.records import ClientKey

_MAX_USER_CHARS = 256
# Servers read the keys twice a second, and a refusal should hold by the time that we return.
_SPREAD_SECONDS = 1


@click.group()
def command() -> None:
    """Manage keys. Once a user has one, every request needs one."""


@command.command()
@click.argument("user")
@config_option
@click.option("--opt-out", is_flag=True, help="Keep its requests out of experiments and the log.")
@click.option("--pin", metavar="ARM", help="Serve it by this arm, unenrolled.")
@click.option("--service", is_flag=True, help="It can only post outcomes, for any session.")
def add(user: str, config_path: Path, opt_out: bool, pin: str | None, service: bool) -> None:
    """Print a new key for USER. It cannot be shown again."""
    if service and (opt_out or pin is not None):
        raise click.UsageError("a service key makes no requests, so it takes no other option")
    user = user.strip()
    if not (0 < len(user) <= _MAX_USER_CHARS and user.isprintable()):
        raise NetliftError(f"a user's name is 1 to {_MAX_USER_CHARS} printable characters")
    if user.startswith(KEY_PREFIX) and len(user) > 40:
        raise NetliftError("that looks like a key; give the name of the key's user")
    config = load_config(config_path)
    if pin is not None:
        _check_arm(config, pin)
    with Log(config.storage.url, create=True) as log:
        first = not (service or read_keys(log))
        secret, key = (
            add_service_key(log, user)
            if service
            else add_key(log, user, opt_out=opt_out, pinned_arm=pin)
        )
    click.echo(secret)
    click.echo(f"Added key {key_id(key)} for {user}. It cannot be shown again.", err=True)
    if first:
        time.sleep(_SPREAD_SECONDS)
        click.echo("This is the first key: from now on, every request needs one.", err=True)


@command.command("list")
@config_option
def list_keys(config_path: Path) -> None:
    """Print each key's id, date, state and user, separated by tabs."""
    with Log(load_config(config_path).storage.url) as log:
        keys = all_keys(log)
    for key in keys:
        created = datetime.fromtimestamp(key.created_at, UTC).date()
        click.echo(f"{key_id(key)}\t{created}\t{_state(key)}\t{key.user_name}")
    if not keys:
        click.echo("There are no keys; `netlift keys add USER` makes one.", err=True)


@command.command()
@click.argument("name", metavar="ID|USER|KEY")
@config_option
def revoke(name: str, config_path: Path) -> None:
    """Revoke one key, or all of a user's. Running servers follow at once."""
    with Log(load_config(config_path).storage.url) as log:
        revoked = revoke_keys(log, name.strip())
    time.sleep(_SPREAD_SECONDS)
    for key in revoked:
        click.echo(f"Revoked key {key_id(key)} of {key.user_name}.", err=True)
    if not revoked:
        click.echo("Already revoked.", err=True)


def _check_arm(config: Config, arm: str) -> None:
    arms = dict.fromkeys(name for e in config.experiments.values() for name in e.arms)
    if arm not in arms:
        raise NetliftError(f"there is no arm {arm!r} to pin (arms: {', '.join(arms) or 'none'})")


def _state(key: ClientKey | ServiceKey) -> str:
    if key.revoked_at is not None:
        return "revoked"
    if isinstance(key, ServiceKey):
        return "active,service"
    pin = f",pin={key.pinned_arm}" if key.pinned_arm else ""
    return "active" + ",opt-out" * key.opt_out + pin
