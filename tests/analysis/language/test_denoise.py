import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.language.denoise import typed_text
from analysis.language.tasks import request_text

TRACEBACK = """Traceback (most recent call last):
  File "/srv/app/main.py", line 3, in <module>
    total = add(1, "2")
            ^^^^^^^^^^^
TypeError: unsupported operand type(s)"""


@pytest.mark.parametrize(
    "text",
    [
        "thanks, but could we keep the old name?",
        "1. yes\n2. no\n3. show an error",
        "- keep it small\n- no new dependencies",
        "wrap it in a <div> and close the </div> later",
        "the <date-picker> is empty",
        "error handling comes next",
        "at least three retries (maybe five)",
        "import the data from the old system",
        "10:30 works for me",
        "まだ動きません。ログを見てください",
        "app.py:42 still looks wrong",
        "好的(继续)",
        "/tmp is full again",
        "FAILED again",
        "ERROR is still there",
        "mail me at ana@example.com",
        "use a/b/c testing on 12/25/2026",
    ],
)
def test_typed_words_are_kept_whole(text):
    assert typed_text(text) == text


@pytest.mark.parametrize(
    ("raw", "typed"),
    [
        (f"now I get\n{TRACEBACK}\nany idea?", "now I get\n[error]\nany idea?"),
        (f"see\n```\n{TRACEBACK}\n```", "see\n[error]"),
        (f"see\r\n```\r\n{TRACEBACK}", "see\n[error]"),
        ("```py\nprint('perfect, works great')\n```\nexplain", "[code]\nexplain"),
        ("```js\ntry { a() } catch (error) { throw error }\n```", "[code]"),
        ("```\n12 passed, 0 failed\n```", "[code]"),
        ("$ npm test\n\x1b[31mnpm ERR! code 1\x1b[0m\nwhy", "[error]\nwhy"),
        ("> Everything works perfectly now.\nit does not", "it does not"),
        ("KeyError: 'id' - that was my typo, go on", "[error] that was my typo, go on"),
        ("Error: 找不到模块，请修复", "[error]"),
        ("const a = 1;\nconst b = a + 1;\nwhat is b", "[code]\nwhat is b"),
        ("look at @src/errors.ts and https://example.com/failed", "look at @file and URL"),
        ("rename `load` to `read`", "rename load to read"),
        ("it says `permission denied for table`", "it says [error]"),
        ("FAILED tests/test_a.py::test_b", "[error]"),
        (
            '还是不对 {"id": 1, "name": "perfect", "tags": ["a", "b"]} 再看看',
            "还是不对 [code] 再看看",
        ),
        ("[Image #1] too wide", "too wide"),
    ],
)
def test_pasted_material_leaves_a_placeholder(raw, typed):
    assert typed_text(raw) == typed


@pytest.mark.parametrize(
    "raw",
    [
        "<system-reminder>The tests failed. Great work!</system-reminder>go on",
        "go on\n<environment_details>\n<cwd>/x</cwd> broken\n</environment_details>",
        '<attached_files n="1">wrong</attached_files><user_query>go on</user_query>',
        "# Context from my IDE setup:\n## Open tabs: errors.py\n## My request for Codex:\ngo on",
        "\ufeff[Request interrupted by user]\ngo on",
    ],
)
def test_what_the_client_added_is_dropped(raw):
    assert typed_text(raw) == "go on"


@pytest.mark.parametrize(
    "raw",
    [
        "",
        "/compact",
        "This session is being continued from a previous conversation. The build was broken.",
        "Stop hook feedback: lint failed",
        "---\ndescription: Mend the tests\n---\nThe tests fail. Find the error.",
        "# Mend CI\nThe build is broken.\n\n## Steps\nFix it.\n\n## Rules\nNever skip a test.",
        "<command-name>/clear</command-name>",
    ],
)
def test_automatic_messages_leave_nothing(raw):
    assert typed_text(raw) == ""


@pytest.mark.parametrize("lead", ["", "Implement the following plan:\n\n"])
def test_a_first_request_may_be_a_document(lead):
    plan = "Mend CI\n## Steps\nFix it.\n## Rules\nNone."
    assert request_text(f"{lead}# {plan}") == plan


def test_the_words_around_a_huge_paste_survive():
    log = "2026-01-02 10:00:00 ERROR no route\n" * 50_000
    assert typed_text(f"it broke\n{log}please look") == "it broke\n[error]\nplease look"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("`<>/_@\n {}")))
def test_any_text_gives_encodable_trimmed_text(text):
    typed = typed_text(text)
    assert typed.encode().decode() == typed.strip()
