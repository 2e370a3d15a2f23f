import pytest

from proxy.tools import shell


@pytest.mark.parametrize(
    "command",
    [
        "grep needle file",
        "/usr/bin/grep -r 'a && b' . 2>/dev/null",
        "LC_ALL=C sudo -E rg needle",
        "timeout 5s grep needle file",
        "cat file | sort | grep needle",
        "cat file 2>&1 | grep needle > found.txt",
        "cd src && grep needle file",
        "cd src && grep needle file 2>&1",
        "cd src && cat file | grep needle",
        "cd src && cat file 2>/dev/null | grep needle",
        "grep -q needle file && echo found",
        "make; grep error build.log",
        "make || grep error build.log",
        "(cd src; diff a b)",
        "export A=1 && cmp a b  # same?",
        "test -f x",
        "[ -d x ] && [[ -f y ]]",
        "git diff --quiet",
        "git -C src diff --exit-code",
        "git grep needle",
        "which go",
        "command -v go",
    ],
)
def test_exit_code_1_answers_a_question(command):
    assert shell.is_answer(command, 1, "")
    assert not shell.is_answer(command, 2, "")


@pytest.mark.parametrize(
    "command",
    [
        "pytest -k grep",
        "npm test",
        "./test",
        "echo grep; false",
        "grep needle file | python count.py",
        "grep needle file; make",
        "make && grep error build.log",
        "make && cat log 2>&1 | grep error",
        "grep -q needle file && make",
        "test -f x || exit 1",
        "cd src",
        "git diff",
        "git commit -m grep",
        "set -e; make; grep error build.log",
        "set -o pipefail; make | grep error",
        "python - <<'E'\ngrep\nE",
        "grep 'unclosed",
        "",
    ],
)
def test_exit_code_1_is_a_failure(command):
    assert not shell.is_answer(command, 1, "")


def test_a_missing_folder_is_no_answer():
    assert not shell.is_answer("cd gone && grep a b", 1, "bash: cd: gone: No such file")


def test_xargs_reports_no_match_as_123():
    assert shell.is_answer("find . | xargs grep needle", 123, "")
    assert not shell.is_answer("find . | xargs rm", 123, "")


@pytest.mark.parametrize(
    ("argv", "command"),
    [
        (["bash", "-lc", "ls | wc"], "ls | wc"),
        (["/bin/zsh", "-l", "-c", "ls"], "ls"),
        (["C:\\Tools\\pwsh.exe", "-NoProfile", "-Command", "dir"], "dir"),
        (["python", "-c", "print(1)"], "python -c 'print(1)'"),
        (["ls -la"], "ls -la"),
    ],
)
def test_argument_lists_become_shell_text(argv, command):
    assert shell.from_argv(argv) == command
