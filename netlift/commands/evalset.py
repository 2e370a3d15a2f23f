from collections import Counter
from pathlib import Path

import click

from analysis.history.export import write_jsonl
from analysis.screening.evalset.sampling import EvalSet, sample
from analysis.text import printable
from netlift.options import config_option, output_option
from netlift.output import open_output
from proxy.config import load_config_or_defaults
from proxy.errors import NetliftError
from proxy.masking import config_masker
from proxy.store.log import Log

_LEAST_OF_SHARE = 0.8


@click.command()
@config_option
@click.option(
    "--size",
    type=click.IntRange(1, 5_000),
    default=200,
    show_default=True,
    help="The most cases to take.",
)
@click.option("--seed", default=0, show_default=True, help="One log and seed give one set.")
@output_option
def command(config_path: Path, size: int, seed: int, output: Path | None) -> None:
    """Sample frequent tasks and typical failures from the log, as JSONL for `netlift replay`."""
    config = load_config_or_defaults(config_path)
    with Log(config.storage.url) as log, open_output(output, private=True) as file:
        drawn = sample(log, config, config_masker(config), size=size, seed=seed)
        if not drawn.cases:
            raise NetliftError(
                "the log has no answered request whose text is kept; serve some sessions, or "
                "read past ones with `netlift import`"
            )
        write_jsonl(drawn.cases, file)
    for line in (*_summary(drawn, size), *drawn.notes):
        click.echo(printable(line), err=True)


def _summary(drawn: EvalSet, size: int) -> list[str]:
    cases, sessions = drawn.cases, drawn.profile.total()
    short = f", all that the log has of the {size:,} asked for" if len(cases) < size else ""
    lines = [f"Cases: {len(cases):,}{short}. Near-duplicates left out: {drawn.near_duplicates:,}."]
    for category, count in drawn.profile.most_common():
        kinds = Counter(case.kind for case in cases if case.category == category)
        detail = "".join(f", {number:,} {kind}" for kind, number in kinds.most_common())
        shares = f"{count / sessions:.0%} of sessions, {kinds.total() / len(cases):.0%} of cases"
        lines.append(f"  {category}: {shares}{detail}")
        # Rounding alone can leave a category one case short.
        if kinds.total() + 1 < _LEAST_OF_SHARE * len(cases) * count / sessions:
            lines.append("    It ran out of distinct cases; a smaller --size keeps the shares.")
    return lines
