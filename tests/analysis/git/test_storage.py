"""The hashes outlive pruning and an export, and go when a session is forgotten."""

import json

import pytest

from proxy.store.forgetting import prune_sessions
from tests.support.logs import all_rows, readable
from tests.support.projects import DAY, START, Project, code, edit, write

CART = code("cart")
GIT_TABLES = ("traces", "repository_sessions", "session_commits")


def test_pruning_keeps_hashes_and_no_code(project, repo):
    session = project.session(0, write("cart.py", CART))
    project.config.write_text(
        project.config.read_text().replace("[storage]", '[storage]\nretention = "1d"')
    )
    project.run("prune", "--force")
    commit = repo.commit(0.1, {"cart.py": CART})
    project.read()
    assert (project.counts(session), project.commits(session)) == ((10, 10, 10), [commit])
    assert "cart" not in readable(project.log)


def test_a_session_goes_on_after_part_of_it_is_pruned(project, repo):
    session = project.session(0, write("cart.py", CART))
    project.read()
    prune_sessions(project.log, [session], START + DAY)
    project.session(2, edit("cart.py", code("cart", 2), code("tax", 3)), name=session)
    repo.commit(3, {"cart.py": code("tax", 3) + code("cart", start=2)})
    project.read()
    assert project.counts(session) == (11, 11, 11)


def test_a_session_pruned_before_it_was_followed_gets_no_share(project):
    session = project.session(0, write("cart.py", CART))
    prune_sessions(project.log, [session], START + DAY)
    project.read()
    assert project.counts(session) is None


def test_forgetting_erases_the_hashes(project, repo):
    session = project.session(0, write("cart.py", CART))
    repo.commit(0.1, {"cart.py": CART})
    project.read()
    assert all(all_rows(project.log)[table] for table in GIT_TABLES)
    project.run("forget", "--session", session)
    project.read()
    assert not any(all_rows(project.log)[table] for table in GIT_TABLES)


@pytest.mark.parametrize("name", ["export.jsonl", "export.parquet"])
def test_an_export_lists_the_commits_and_restores_the_counts(project, repo, tmp_path, name):
    copy = Project(tmp_path / "copy")
    session = project.session(0, write("cart.py", CART))
    copy.started, commits = project.started, []
    for count in (4, 10):
        commits.append(repo.commit(count / 10, {"cart.py": code("cart", count)}))
        project.read()
        project.run("export", "--output", tmp_path / name)
        copy.run("import", tmp_path / name)
        assert copy.counts(session) == (10, count, count)
        assert json.loads(copy.run("export").stdout)["commits"] == commits
    copy.log.close()
