"""The form of a judge's answer: how it is asked for, and how it is read."""

from typing import TypeVar

import msgspec

from proxy.protocols.turn import Json

Answer = TypeVar("Answer", bound=msgspec.Struct)


def strict_schema(answer: type[msgspec.Struct]) -> Json:
    """The JSON schema, within the subset that providers enforce."""
    _, definitions = msgspec.json.schema_components([answer])
    for definition in definitions.values():
        if fields := definition.get("properties"):
            definition |= {"required": list(fields), "additionalProperties": False}
            for field in fields.values():
                choice = field.get("items", field)
                if isinstance(choice.get("enum", [None])[0], str):
                    choice["type"] = "string"
    root: Json = definitions.pop(answer.__name__)
    root["title"] = "Verdict"  # part of the judge's version, under which readings are stored
    return root | ({"$defs": definitions} if definitions else {})


def parse(text: str, answer: type[Answer]) -> Answer | None:
    """A server that enforces no schema may put thoughts or a code fence around the object."""
    text = text.rpartition("</think>")[2]
    try:
        return msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1], type=answer)
    except (ValueError, RecursionError):
        return None
