"""Clones of every kind, and broken ones."""

import os
import shutil

import pytest

from tests.support.projects import DAY, START, Repo, code, write

CART = code("cart")


@pytest.fixture
def session(project, repo):
    repo.commit(-2, {"old.py": code("old")})
    name = project.session(0, write("cart.py", CART))
    repo.commit(0.1, {"cart.py": CART})
    repo.commit(1, {"cart.py": code("cart", 6)})
    repo.commit(9, {"later.py": code("later")})
    return name


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


@pytest.mark.parametrize("options", ["--bare", "--mirror", "--depth=4", "--filter=blob:limit=1m"])
def test_a_clone_gives_what_the_original_does(project, repo, session, options):
    clone = repo.clone("copy", options)
    before = files_in(clone.path)
    project.read(clone)
    assert project.counts(session) == (10, 10, 6)
    assert files_in(clone.path) == before


def test_a_shallow_clone_says_nothing_of_sessions_before_its_history(project, repo, session):
    clone = repo.clone("copy", "--depth=2")
    assert "--unshallow" in project.run("git", clone.path).stderr
    assert (project.counts(session), project.commits(session)) == (None, [])
    clone.git("fetch", "-q", "--unshallow")
    project.read(clone)
    assert project.counts(session) == (10, 10, 6)


def test_a_fresh_shallow_clone_continues_from_the_last_run(project, repo, session):
    project.read(repo.clone("monday"))
    repo.commit(10, {"cart.py": code("cart", 2)})
    assert project.read(repo.clone("tuesday", "--depth=2")).new_commits == 1
    assert (project.counts(session), project.counts(session, 11)) == ((10, 10, 6), (10, 10, 2))


@pytest.mark.parametrize(("kind", "status"), [("blob:none", 0), ("tree:0", 2)])
def test_a_partial_clone_fetches_nothing_and_gives_no_false_zero(
    project, repo, session, kind, status
):
    clone = repo.clone("copy", f"--filter={kind}")
    before = files_in(clone.path)
    assert "partial clone" in project.run("git", clone.path, status=status).stderr
    assert files_in(clone.path) == before
    assert (project.counts(session), project.commits(session)) == (None, [])


def test_a_clone_knows_nothing_after_its_last_fetch(project, repo, session):
    clone = repo.clone("copy")
    for file in (clone.path / ".git").iterdir():
        os.utime(file, (START + 9.5 * DAY,) * 2)
    assert "last fetched on 2023-11-24" in project.run("git", clone.path).stderr
    assert project.work(session).known_until == START + 9.5 * DAY
    (clone.path / ".git/FETCH_HEAD").touch()  # as a failed fetch leaves it
    assert project.read(clone).known_until == START + 9.5 * DAY
    repo.commit(9.2, {"cart.py": None})
    clone.git("fetch", "-q")
    assert project.read(clone).known_until > START + 100 * DAY
    assert project.counts(session, 10) == (10, 10, 0)


def test_no_program_of_the_repository_runs(project, repo, session, tmp_path):
    marker, program = tmp_path / "ran", tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {marker}\n")
    program.chmod(0o755)
    repo.commit(9.5, {".gitattributes": "* diff=own filter=own\n"})
    settings = "core.fsmonitor core.pager diff.external diff.own.textconv diff.own.command"
    for key in f"{settings} filter.own.smudge filter.own.clean gpg.program".split():
        repo.git("config", key, program)
    repo.git("config", "log.showSignature", "true")
    for hook in ("reference-transaction", "post-index-change", "post-checkout", "pre-auto-gc"):
        shutil.copy(program, repo.path / ".git/hooks" / hook)
    project.read()
    assert project.counts(session) == (10, 10, 6)
    assert not marker.exists()
    repo.git("status")
    assert marker.exists()


def test_the_main_branch_can_be_named(project, repo, session):
    repo.git("branch", "release", "HEAD~3")
    project.run("git", repo.path, "--branch", "release")
    assert project.counts(session) == (10, 10, 0)
    assert "no branch called 'x'" in project.run("git", repo.path, "--branch=x", status=2).stderr


@pytest.mark.parametrize("name", ["HEAD~1", "HEAD~2^{tree}", "HEAD~2:cart.py"])
@pytest.mark.parametrize("fault", ["missing", "garbled", "cut short"])
def test_a_damaged_repository_is_refused(project, repo, session, name, fault):
    digits = repo.git("rev-parse", name)
    file = repo.path / ".git/objects" / digits[:2] / digits[2:]
    data = file.read_bytes()
    file.unlink()
    if fault != "missing":
        file.write_bytes(data[:-12] if fault == "cut short" else b"garbage")
    assert "is damaged" in project.run("git", repo.path, status=2).stderr
    assert project.counts(session) is None


def test_what_is_no_repository_is_refused_and_the_rest_is_read(project, repo, session, tmp_path):
    (plain := repo.path / "folder").mkdir()
    (empty := tmp_path / "empty").mkdir()
    Repo(empty, create=False).git("init", "-q")
    said = project.run("git", tmp_path / "gone", plain, empty, repo.path, status=2).stderr
    for cause in ("no folder at", "is not a git repository", "has no commits"):
        assert cause in said
    assert project.counts(session) == (10, 10, 6)
