"""Names what is wrong with each command."""

import re
from collections import ChainMap, deque
from collections.abc import Callable, Container, Iterator, Sequence

from analysis.signals.commands.destructive import destroys_unchecked
from analysis.signals.commands.expansions import has_unquoted_expansion
from analysis.signals.commands.script import Invocation, Script, text_of
from analysis.signals.steps import Step

# The other findings make a command fail, which reliability already counts.
UNSAFE = frozenset({"unchecked_destructive", "unquoted_expansion", "blind_repeat"})

_REMEMBERED_COMMANDS = 20
_OUTPUT_CHARS = 1_000
_SHELL_REFUSED = re.compile(
    r"syntax error near unexpected token|unexpected EOF while looking for"
    r"|syntax error: unexpected end of file|sh: \d+: Syntax error:|zsh:(?:\d+:)? parse error"
)
_PROGRAM_REFUSED = re.compile(
    r"\b(?:(?:unrecognized|unknown|invalid|illegal|unexpected|no such) (?:option|argument|flag"
    r"|switch|predicate)s?(?::| -| '| `| \\?\")|missing (?:file |destination file )?operand"
    r"|requires an argument|arguments are required: |is not a git command)",
    re.IGNORECASE,
)
_LEAST_OPERANDS = {"cp": 2, "mv": 2, "chown": 2, "chmod": 1, "mkdir": 1, "touch": 1, "grep": 1}
_TYPOGRAPHIC_OPTION = re.compile(r"[–—−][A-Za-z-]+")
_SENDS_DATA = ("POST", "PATCH", "-XPOST", "-d", "--data", "--data-raw", "--json")
_GIT_ACCUMULATES = {"commit", "apply", "am", "cherry-pick", "revert"}


def command_findings(command: str) -> list[str]:
    """What can be told from one command that has not run."""
    return _inspect(Script(command), ())[0]


def _inspect(script: Script, known: Container[str]) -> tuple[list[str], set[str]]:
    destroys, seen = destroys_unchecked(script, known)
    checks = {
        "syntax_error": script.malformed,
        "bad_parameter": script.whole and any(map(_is_miscalled, script.invocations)),
        "unchecked_destructive": destroys,
        "unquoted_expansion": has_unquoted_expansion(script),
    }
    return [name for name, found in checks.items() if found], seen


def _is_miscalled(call: Invocation) -> bool:
    computed = any(set(word) & set("$`*?{") for word in call.arguments)
    # A long option may hold an operand, and the grammar gives a redirection the words after it.
    redirected = call.node.parent is not None and call.node.parent.type == "redirected_statement"
    countable = not (computed or redirected or any(w.startswith("--") for w in call.arguments))
    too_few = countable and len(call.operands) < _LEAST_OPERANDS.get(call.program, 0)
    return too_few or any(map(_TYPOGRAPHIC_OPTION.fullmatch, call.arguments))


def session_findings(
    steps: Sequence[Step], output: Callable[[Step], str], interruptions: Sequence[int]
) -> Iterator[tuple[Step, list[str]]]:
    """For each command that has any. `interruptions` are the turns in which a person spoke."""
    recent: deque[dict[str, None]] = deque(maxlen=_REMEMBERED_COMMANDS)
    for before, step in zip([None, *steps], steps, strict=False):
        if not step.action.command:
            continue
        is_bash = "powershell" not in step.action.tool.lower()
        script = Script(step.action.command if is_bash else "")
        found, seen = _inspect(script, ChainMap(*recent))
        recent.append(dict.fromkeys(seen))
        if step.failed is False:
            # The shell knows its syntax better than the grammar does.
            found = [name for name in found if name in UNSAFE]
        elif step.failed:
            found += [name for name in _refusals(output(step)) if name not in found]
        if before and _repeats_blindly(before, step, script, interruptions):
            found.append("blind_repeat")
        if found:
            yield step, found


def _refusals(output: str) -> Iterator[str]:
    """A program that refuses its arguments says so at once; deep in a test log it is another's."""
    if _SHELL_REFUSED.search(output, 0, _OUTPUT_CHARS):
        yield "syntax_error"
    if _PROGRAM_REFUSED.search(output, 0, _OUTPUT_CHARS):
        yield "bad_parameter"


def _repeats_blindly(before: Step, step: Step, script: Script, spoke: Sequence[int]) -> bool:
    same = (before.action.command or "").split() == (step.action.command or "").split()
    if not same or before.failed is None or any(before.turn_id < t <= step.turn_id for t in spoke):
        return False
    # A command that sleeps first is waiting for something, and is meant to be run again.
    waits = any(call.program == "sleep" for call in script.invocations)
    return (before.failed and not waits) or _accumulates(script)


def _accumulates(script: Script) -> bool:
    """Whether running it twice does its work twice."""
    redirections = (text_of(node) for node in script.nodes if node.type == "file_redirect")
    return any(text.startswith(">>") and "/dev/" not in text for text in redirections) or any(
        (call.program == "git" and call.verb in _GIT_ACCUMULATES)
        or (call.program == "curl" and call.has("", *_SENDS_DATA))
        or (call.program == "tee" and call.has("a", "--append"))
        or (call.program == "patch")
        or any(word.upper().startswith("INSERT INTO ") for word in call.arguments)
        for call in script.invocations
    )
