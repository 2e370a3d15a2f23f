"""Expansions that the shell will split at spaces, or drop when they are empty."""

import re

from tree_sitter import Node

from analysis.signals.commands.script import Script, text_of

_PRINTS = {"echo", "printf"}
_CHANGES_FILES = {"rm", "rmdir", "mv", "cp", "ln", "chmod", "chown", "truncate", "shred", "rsync"}
_NUMBERS = re.compile(r"\$(?:[?$!#]|\{#.*|\{?(?:RANDOM|UID|PPID|SECONDS)\}?)")
_USUAL = {"HOME", "PWD", "USER", "SHELL", "TMPDIR"}
_ONE_WORD = re.compile(
    r"""(["']?)[\w./:@%+=,-]+\1|\{\d+\.\.\d+\}|\$\((?:seq |mktemp|\().*|\$[!?$]"""
)
_NAME = re.compile(r"\$\{?(\w*)")


def has_unquoted_expansion(script: Script) -> bool:
    """Only where it can do harm: in an argument, and with a value that is not in plain sight."""
    plain = _plain_variables(script)
    for call in script.invocations:
        changes = call.program in _CHANGES_FILES
        arguments = call.node.children_by_field_name("argument")
        for part in (part for argument in arguments for part in _parts(argument)):
            if part.type == "command_substitution" and changes:
                return True
            if part.type in ("simple_expansion", "expansion") and call.program not in _PRINTS:
                name = "".join(_NAME.findall(text_of(part))[:1])
                harmless = name in plain or (name in _USUAL and not changes)
                if not (harmless or _NUMBERS.fullmatch(text_of(part))):
                    return True
    return False


def _parts(argument: Node) -> list[Node]:
    return argument.named_children if argument.type == "concatenation" else [argument]


def _plain_variables(script: Script) -> set[str]:
    """Those that the command itself sets, and only ever to one word."""
    plain: dict[str, bool] = {}
    for node in script.nodes:
        if node.type in ("variable_assignment", "for_statement"):
            name = text_of(node.child_by_field_name("name") or node.child_by_field_name("variable"))
            values = [text_of(value) for value in node.children_by_field_name("value")]
            one_word = bool(values) and all(map(_ONE_WORD.fullmatch, values))
            plain[name] = plain.get(name, True) and one_word
    return {name for name, is_plain in plain.items() if is_plain}
