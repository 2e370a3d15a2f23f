"""Rebuilds the corpus from clones: `python -m training.real LABELS CLONES_DIR > corpus.jsonl`."""

import json
from pathlib import Path
from typing import TextIO

import click

from training.real.rebuild import ReservedOwnerError, rebuild


@click.command()
@click.argument("labels", type=click.File(encoding="utf-8-sig"))
@click.argument("clones_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(labels: TextIO, clones_dir: Path) -> None:
    """Print each labelled message as a line of JSON. Keep the output out of the project.

    LABELS has a line of JSON for each message: repo, commit, path, position, hash and any labels.
    CLONES_DIR holds those repositories, each made with `git clone --mirror`, as
    OWNER/NAME, OWNER+NAME or OWNER+NAME/repo. The exit status is 1 if a message is missing.
    """
    rows = [json.loads(line) for line in labels if line.strip()]
    try:
        corpus = rebuild(rows, clones_dir)
    except ReservedOwnerError as error:
        raise click.ClickException(str(error)) from error
    for row in corpus.rows:
        click.echo(json.dumps(row))
    for repo in sorted(corpus.missing_repos):
        click.echo(f"No clone of {repo} is in {clones_dir}.", err=True)
    for repo, count in sorted(corpus.unmatched_by_repo.items()):
        click.echo(f"The clone of {repo} lacks {count} of its labelled messages.", err=True)
    click.echo(f"Rebuilt {len(corpus.rows)} of {len(rows)} messages.", err=True)
    if len(corpus.rows) < len(rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
