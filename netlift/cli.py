"""The `netlift` command. Each subcommand is a module in `netlift.commands`."""

import importlib
import pkgutil
from typing import Any

import click

from netlift import commands
from proxy.errors import NetliftError


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Imports only the subcommand that is called, so that serving never loads the analysis."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        # import_.py: a command named after a keyword takes a trailing underscore.
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                found = importlib.import_module(f"netlift.commands.{module.name}")
                command: click.Command = found.command
                command.name = cmd_name
                return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except NetliftError as error:
            raise _Refusal(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="netlift")
def main() -> None:
    """Find out which model really works better for your agents, from real use."""
