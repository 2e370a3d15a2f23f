"""What becomes of a session's lines as people commit, merge, move and rewrite them."""

import pytest

from tests.support.projects import Repo, call, code, edit, write
from tests.support.upstream import bash

CART = code("cart")


def test_lines_are_counted_as_they_stood_when_the_wait_ended(project, repo):
    session = project.session(0, write("/home/ann/shop/cart.py", CART))
    commit = repo.commit(0.1, {"cart.py": code("cart", 8) + code("own")})
    repo.commit(3, {"cart.py": code("cart", 5)})
    repo.commit(8, {"cart.py": None})
    project.read()
    assert project.commits(session) == [commit]
    by_day = {day: project.counts(session, day) for day in (0.05, 1, 7, 9)}
    assert by_day == {0.05: (10, 0, 0), 1: (10, 8, 8), 7: (10, 8, 5), 9: (10, 8, 0)}


@pytest.mark.parametrize("how", ["merge", "squash", "rebase", "fast-forward"])
def test_work_on_a_branch_is_kept_once_it_reaches_main(project, repo, how):
    session = project.session(0, write("cart.py", CART))
    if how != "fast-forward":
        repo.commit(0.05, {"other.py": code("other")})
    repo.git("checkout", "-q", "-b", "topic", repo.git("rev-list", "--max-parents=0", "HEAD"))
    commits = [repo.commit(0.1, {"cart.py": CART})]
    project.read()
    assert project.counts(session) == (10, 10, 0)
    if how == "rebase":
        repo.git("rebase", "main", day=2)
    repo.git("checkout", "-q", "main")
    repo.git("merge", *["--squash"] * (how == "squash"), "topic", day=2)
    if how == "squash":
        repo.commit(2, {})
    repo.git("branch", "-D", "topic")
    project.read()
    assert project.counts(session) == (10, 10, 10)
    assert project.commits(session) == commits + [repo.head] * (how in ("squash", "rebase"))
    assert how == "fast-forward" or project.counts(session, 1) == (10, 10, 0)


def test_a_line_is_followed_through_renames_and_moves(project, repo):
    session = project.session(0, write("cart.py", CART))
    first = repo.commit(0.1, {"basket.py": CART})
    repo.commit(1, {"basket.py": None, "lib/trolley.py": CART})
    repo.commit(2, {"lib/trolley.py": code("cart", 9), "util.py": code("cart", start=9)})
    project.read()
    assert (project.counts(session), project.commits(session)) == ((10, 10, 10), [first])
    repo.commit(3, {"util.py": ""})
    project.read()
    assert project.counts(session) == (10, 10, 9)


ONE_LINE = "total = sum_up(prices, currency='EUR', rounding=half_even)\n"
WRAPPED = 'total = sum_up(\n    prices,\n    currency="EUR",\n    rounding = half_even,\n)\n'


@pytest.mark.parametrize(("written", "formatted"), [(ONE_LINE, WRAPPED), (WRAPPED, ONE_LINE)])
@pytest.mark.parametrize("before_commit", [True, False])
def test_a_formatter_changes_nothing(project, repo, written, formatted, before_commit):
    session = project.session(0, write("cart.py", CART + written))
    formatted = (CART + formatted).replace("\n", "\r\n").replace("cart_", "\tcart_")
    first = repo.commit(0.1, {"cart.py": formatted if before_commit else CART + written})
    repo.commit(1, {"cart.py": formatted})
    project.read()
    left, committed, kept = project.counts(session)
    assert left == committed == kept > 10
    assert project.commits(session) == [first]


def test_a_mended_operator_is_another_line(project, repo):
    session = project.session(0, write("cart.py", CART + "if quantity < stock_level:\n"))
    repo.commit(0.1, {"cart.py": CART + "if quantity <= stock_level:\n"})
    project.read()
    assert project.counts(session) == (11, 10, 10)


def test_a_worktree_is_its_repository(project, repo):
    tree = Repo(repo.path.with_name("elsewhere"), create=False)
    repo.git("worktree", "add", "-q", "--detach", tree.path)
    session = project.session(0, write(f"{tree.path}/cart.py", CART), cwd=tree.path)
    commit = tree.commit(0.1, {"cart.py": CART})
    project.read(tree)
    assert project.read().new_commits == 0
    assert (project.counts(session), project.commits(session)) == ((10, 10, 0), [commit])


def test_a_line_goes_to_one_session(project, repo):
    discarded = project.session(0, write("cart.py", CART))
    taken = project.session(0.1, write("cart.py", CART))
    rival = project.session(0.15, write("cart.py", code("cart", 4) + code("rival", 6)))
    repo.commit(0.2, {"cart.py": CART})
    too_late = project.session(0.3, write("cart.py", CART))
    project.read()
    assert project.counts(taken) == (10, 10, 10)
    for other in (discarded, rival, too_late):
        assert (project.counts(other), project.commits(other)) == ((10, 0, 0), [])


@pytest.mark.parametrize("reads_first", [True, False])
def test_rewriting_a_file_earns_only_the_new_lines(project, repo, reads_first):
    repo.commit(-1, {"cart.py": CART})
    numbered = "".join(f"{n:6}→{line}\n" for n, line in enumerate(CART.splitlines()))
    read = [(call("Read", file_path="cart.py"), numbered)] * reads_first
    session = project.session(0, *read, write("cart.py", CART + code("tax", 4)))
    repo.commit(0.1, {"cart.py": CART + code("tax", 3)})
    project.read()
    assert project.counts(session) == (4, 3, 3)


def test_an_edit_of_part_of_a_line_stands_for_the_whole_line(project, repo):
    repo.commit(-1, {"cart.py": CART})
    session = project.session(
        0,
        (bash("cat cart.py"), CART),
        edit("cart.py", "items, 3", "goods, 33"),
        edit("cart.py", "(items, ", "(wares, ", replace_all=True),
    )
    repo.commit(0.1, {"cart.py": CART.replace("items, 3", "goods, 33").replace("items", "wares")})
    project.read()
    assert project.counts(session) == (10, 10, 10)


def test_only_what_the_session_left_in_the_project_counts(project, repo):
    boilerplate = "import collections\nfrom os import path\n# Copyright 2024 Shop\n}\nreturn None\n"
    session = project.session(
        0,
        write("cart.py", boilerplate + CART + code("draft")),
        edit("cart.py", code("draft"), ""),
        write("/tmp/try.py", code("trial")),
        write("/home/ann/.claude/plans/plan.md", code("plan")),
        write("package-lock.json", code("lock")),
        write("api.go", "// Code generated by protoc. DO NOT EDIT.\n" + code("stub")),
        (
            write("refused.py", code("refused")),
            "The user doesn't want to proceed with this tool use.",
        ),
        write("debug.py", code("debug")),
        write("undone.py", code("undone")),
        bash("rm debug.py && git checkout -- undone.py"),
        client="claude-code",
    )
    repo.commit(0.1, {"cart.py": CART})
    project.read()
    assert project.counts(session) == (10, 10, 10)


def test_a_session_that_only_deletes_is_judged_by_its_deletions(project, repo):
    repo.commit(-1, {"cart.py": CART})
    deleter = project.session(0, edit("cart.py", code("cart", 4), ""))
    replacer = project.session(0.05, edit("cart.py", code("cart", 4), code("other", 4)))
    commit = repo.commit(0.1, {"cart.py": code("cart", start=4)})
    repo.commit(1, {"cart.py": code("cart", start=3)})
    project.read()
    assert (project.counts(deleter), project.commits(deleter)) == ((4, 4, 3), [commit])
    assert (project.counts(replacer), project.commits(replacer)) == ((4, 0, 0), [])


def test_a_commit_that_the_agent_made_is_linked(project, repo):
    commit = repo.commit(0.01, {"cart.py": CART})
    session = project.session(
        0, bash("sed -i s/a/b/ cart.py"), (bash("git commit -am x"), f"[main {commit[:7]}] x")
    )
    project.read()
    assert project.commits(session) == [commit]
    assert (project.work(session).edits, project.work(session).unfollowed_edits) == (1, 1)


def test_the_work_of_another_model_earns_the_arm_nothing(project, repo):
    session = project.session(0, write("cart.py", CART))
    project.session(0.01, write("cart.py", code("better")), name=session, experiment=None)
    commit = repo.commit(0.1, {"cart.py": code("better")})
    project.read()
    assert (project.counts(session), project.commits(session)) == ((10, 0, 0), [commit])


def test_an_unrelated_repository_links_and_covers_nothing(project, tmp_path):
    stock = "logger = logging.getLogger(__name__)\n"
    session = project.session(0, write("main.py", stock + CART))
    other = Repo(tmp_path / "blog")
    other.commit(0.1, {"main.py": stock + code("post")})
    project.read(other)
    assert (project.counts(session), project.commits(session)) == (None, [])


def test_a_branch_with_no_common_history_is_not_read(project, repo):
    session = project.session(0, write("cart.py", CART))
    repo.git("checkout", "-q", "--orphan", "transcripts")
    repo.commit(0.1, {"cart.py": CART})
    project.read()
    assert project.commits(session) == []


def test_only_what_is_new_is_read(project, repo):
    session = project.session(0, write("cart.py", CART))
    repo.commit(0.1, {"cart.py": code("cart", 5)})
    repo.commit(0.2, {"other.py": code("other")})
    assert [project.read().new_commits for _ in range(2)] == [2, 0]
    repo.commit(0.3, {"cart.py": CART})
    project.session(0.4, write("tax.py", code("tax")))
    assert (project.read().new_commits, project.counts(session)) == (1, (10, 10, 10))
    earlier = project.session(0.15, write("other.py", code("other")))
    assert (project.read().new_commits, project.counts(earlier)) == (2, (10, 10, 10))
    assert project.counts(session) == (10, 10, 10)


def test_work_that_is_pushed_off_main_is_no_longer_kept(project, repo):
    session = project.session(0, write("cart.py", CART))
    repo.commit(0.1, {"cart.py": CART})
    project.read()
    repo.git("reset", "-q", "--hard", "HEAD~")
    project.read()
    assert project.counts(session) == (10, 10, 0)


def test_a_session_in_two_repositories_adds_them_up(project, repo, tmp_path):
    session = project.session(0, write("cart.py", CART), write("../docs/cart.md", code("doc")))
    repo.commit(0.1, {"cart.py": CART})
    (docs := Repo(tmp_path / "docs")).commit(0.1, {"cart.md": code("doc", 5)})
    project.run("git", repo.path, docs.path)
    assert project.counts(session) == (20, 15, 15)
