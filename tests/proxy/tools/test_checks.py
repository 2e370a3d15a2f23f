"""The outputs are invented, in the shape that each runner prints."""

import json

import pytest

from proxy.protocols.turn import Action, Message, ToolOutput
from proxy.tools import read_results
from proxy.tools.checks import read_check

KINDS = {
    "test": [
        "pytest -q",
        "cd api && PYTHONPATH=. timeout 60 python3.12 -m pytest tests/",
        "uv run --with hypothesis pytest",
        ".venv/bin/python -m unittest discover",
        "coverage run -m pytest",
        "python tests/runtests.py auth",
        "python manage.py test shop",
        "./run_tests.sh",
        "bin/test sympy/core",
        "npm test",
        "pnpm --filter build-tools test:unit",
        "yarn workspace web test",
        "npx vitest@latest run",
        "npx playwright test",
        "node --test",
        "go test ./...",
        "cargo +nightly nextest run",
        "./gradlew :app:testDebugUnitTest",
        "mvn -q clean test",
        "bundle exec rspec",
        "vendor/bin/phpunit",
        "dotnet test",
        "mix test",
        "mise run test:ci",
        "make -j 4 -C lib test",
        "docker compose exec -e A=1 web pytest",
        "bash -lc 'cd api && pytest'",
        "cat > test_a.py <<'EOF'\n" + "assert (\n" * 500 + "EOF\npytest",
    ],
    "build": [
        "make",
        "go build ./...",
        "cargo check",
        "npm run build",
        "gcc-12 a.c",
        "mvn install",
    ],
    "lint": ["ruff check .", "flake8", "black --check .", "golangci-lint run", "cargo clippy"],
    "types": ["mypy src", "npx tsc --noEmit", "npm run check-types", "pnpm typecheck"],
    "lint test": ["ruff check . && pytest"],
    "build lint test types": ["make check", "npm run ci"],
    "": [
        "pip install pytest",
        "uv add pytest",
        "python -m pip install pytest",
        "npm ci",
        "npm install jest",
        "npx playwright install",
        "pytest --version",
        "grep -r pytest .",
        "cat tests/test_a.py",
        "echo 'pytest; make'",
        "git commit -m 'make test pass'",
        "python -c 'import pytest'",
        "python migrate.py test",
        "test -f a",
        "/tmp/shop-test serve",
        "ruff format .",
        "make clean",
        "go run ./test",
        "docker logs test",
    ],
}
# A command, the end of a run that failed, and the end of one that passed.
RUNS = [
    ("pytest", "==== 1 failed, 3 passed in 0.12s ====", "==== 4 passed, 1 xfailed in 0.12s ===="),
    ("pytest -q", "2 passed, 1 error in 0.3s", "2 passed, 1 warning in 0.3s"),
    ("pytest", "\x1b[31m1 failed\x1b[0m, 2 passed in 1.0s", "test_failed_login PASSED\n1 passed"),
    ("pytest", "ERROR: file or directory not found: x", "Traceback (most recent call last)\nOK"),
    ("pytest", "bash: line 1: pytest: command not found", "3 skipped in 0.1s"),
    ("python -m unittest", "Ran 2 tests\n\nFAILED (errors=1)", "Ran 2 tests\n\nOK (skipped=1)"),
    ("go test ./...", "FAIL\tshop/cart\t0.2s\nok  \tshop/api\t0.1s", "ok  \tshop/failover\t0.1s"),
    ("go build ./...", "cart/sum.go:12:3: undefined: total", ""),
    (
        "cargo test",
        "test result: FAILED. 1 passed; 1 failed;",
        "test result: ok. 2 passed; 0 failed",
    ),
    ("cargo build", "error[E0425]: cannot find value", "warning: unused variable\n    Finished"),
    ("npx jest", "Tests:       1 failed, 4 passed, 5 total", "Tests:       5 passed, 5 total"),
    ("npx vitest run", "      Tests  2 failed | 3 passed (5)", "      Tests  5 passed (5)"),
    ("npx mocha", "  3 passing (9ms)\n  1 failing", "  3 passing (9ms)"),
    ("node --test", "# pass 1\n# fail 1", "# pass 2\n# fail 0"),
    ("npx playwright test", "  1 failed\n  8 passed (4s)", "  1 flaky\n  8 passed (4s)"),
    ("turbo run test", "web:test: Tests: 1 failed, 1 total", "web:test: Tests: 1 passed, 1 total"),
    ("mise run test", "[test] ERROR task failed", "[test] ok  \tshop\t0.1s"),
    ("rspec", "5 examples, 1 failure", "5 examples, 0 failures"),
    ("rake test", "2 runs, 2 assertions, 0 failures, 1 errors", "2 runs, 0 failures, 0 errors"),
    ("mvn test", "[ERROR] Tests run: 2, Failures: 1, Errors: 0", "Tests run: 2, Failures: 0"),
    ("./gradlew build", "BUILD FAILED in 3s", "BUILD SUCCESSFUL in 3s"),
    ("dotnet test", "Failed!  - Failed:     1, Passed: 2", "Passed!  - Failed:     0, Passed: 3"),
    ("phpunit", "FAILURES!\nTests: 2, Assertions: 2, Failures: 1.", "OK (2 tests, 2 assertions)"),
    ("ctest", "50% tests passed, 1 tests failed out of 2", "100% tests passed, 0 tests failed"),
    ("make", "make: *** [Makefile:2: all] Error 1", "a.c:3:1: warning: unused"),
    ("tsc", "src/a.ts(3,1): error TS2304: Cannot find name 'x'.", ""),
    ("mypy .", "Found 2 errors in 1 file (checked 9 source files)", "Success: no issues found"),
    ("pyright", "1 error, 0 warnings, 0 informations", "0 errors, 2 warnings, 0 informations"),
    ("ruff check --fix", "Found 2 errors (1 fixed, 1 remaining).", "Found 1 error (1 fixed, 0 rem"),
    ("eslint .", "✖ 2 problems (1 error, 1 warning)", "✖ 1 problem (0 errors, 1 warning)"),
    ("golangci-lint run", "2 issues:\n* errcheck: 2", "0 issues."),
]


def result(command, output, code=0):
    sent = ToolOutput("call", json.dumps({"exit_code": code, "output": output}))
    (found,) = read_results(
        None, [Message("tool", outputs=(sent,))], [Action("call", "bash", command)]
    )
    return found.outcome, found.exit_code


@pytest.mark.parametrize("kinds", KINDS)
def test_what_a_command_checks(kinds):
    found = {command: " ".join(sorted(read_check(command).kinds)) for command in KINDS[kinds]}
    assert found == dict.fromkeys(found, kinds)


@pytest.mark.parametrize(("command", "failing", "passing"), RUNS)
def test_a_hidden_result_is_read_from_the_summary(command, failing, passing):
    for hiding in ("2>&1 | tail -5", "|| true", "; git status", "> log\ncat log"):
        assert result(f"{command} {hiding}", failing) == ("failed", 0)
        assert result(f"{command} {hiding}", passing) == ("ok", 0)


def test_an_exit_code_that_is_not_hidden_stands():
    assert result("cd api && pytest && echo done", "1 failed in 0.1s") == ("ok", 0)
    assert result("cat old.log | tail", "1 failed in 0.1s") == ("ok", 0)
    assert result("pytest | grep FAILED", "", 1) == ("benign", 1)


def test_an_exit_code_that_the_command_prints():
    assert result('./test.sh; echo "exit: $?"', "exit: 3") == ("failed", 0)
    assert result('./test.sh; echo "exit: $?"', "exit: 0") == ("ok", 0)


def test_each_command_of_a_codex_script_has_its_own_summary():
    records = [
        json.dumps({"wall_time_seconds": 0.1, "exit_code": 0, "output": output})
        for output in ("1 passed in 0.1s\n", "1 failed in 0.1s\n")
    ]
    sent = ToolOutput(
        "call", "\n".join(["Script completed\nWall time 1 seconds\nOutput:", *records])
    )
    actions = [Action("call", "exec", f"pytest {name} | tail") for name in "ab"]
    found = read_results("codex", [Message("tool", outputs=(sent,))], actions)
    assert [result.outcome for result in found] == ["ok", "failed"]
