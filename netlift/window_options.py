"""The options that choose which sessions an analysis covers."""

import click

since_option = click.option(
    "--since",
    metavar="TIME",
    help="Sessions that began from then: a time ago (7d), a date or a timestamp; UTC by default.",
)
until_option = click.option(
    "--until", metavar="TIME", help="Sessions that began before then. A date includes its day."
)
include_open_option = click.option(
    "--include-open", is_flag=True, help="Also count sessions still within their follow-up."
)
