"""OpenAI's Codex."""

from proxy.clients.client import Client, Headers, starts
from proxy.clients.settings import Connection, Setting, toml_lines
from proxy.protocols import wire
from proxy.protocols.turn import Json, Kind, Request

_CHORES = {"thread_title", "guardian", "memory", "memory_consolidation", "prewarm"}


def turn_metadata(headers: Headers) -> Json:
    given = headers.get("x-codex-turn-metadata")
    return (wire.decode_object(given) or {}) if given else {}


def _kind(headers: Headers, _: Request) -> Kind | None:
    metadata = turn_metadata(headers)
    helper = headers.get("x-openai-subagent")
    roles = {helper, *(wire.as_text(metadata.get(k)) for k in ("request_kind", "thread_source"))}
    if roles & {"compaction", "compact"}:
        return "compaction"
    if roles & _CHORES:
        return "side"
    return "subagent" if helper or "subagent" in roles else None


def _settings(to: Connection) -> list[Setting]:
    choice = toml_lines(
        model=to.model, model_provider="netlift", model_context_window=to.context_window
    )
    provider = toml_lines(
        name="netlift",
        base_url=to.api_url,
        wire_api="responses",
        requires_openai_auth=to.own_login or None,
        experimental_bearer_token=None if to.own_login else to.key,
        **{f"http_headers.{name}": value for name, value in to.headers.items()},
    )
    return [Setting("~/.codex/config.toml", f"{choice}\n\n[model_providers.netlift]\n{provider}")]


CODEX = Client(
    name="codex",
    settings=_settings,
    context_windows={"gpt-6.[12]-sol": 500_000, "gpt-6.1-terra": 500_000, "*": 272_000},
    user_agents=("codex",),
    own_headers=("x-codex-turn-metadata", "x-codex-window-id", "x-openai-subagent"),
    cache_key_is_session=True,
    declared_kind=_kind,
    kinds={
        "compaction": starts("You are performing a CONTEXT CHECKPOINT COMPACTION"),
        "side": starts("Generate a concise, single-line task title"),
    },
    summary=starts("Another language model started to solve this problem"),
    injected=starts(r"# AGENTS\.md instructions", "Warning: apply_patch was requested via"),
    wrappers=starts(
        r"# (?:Context from my IDE|Files mentioned by).*?## My request[^\n]{0,20}\n(.*)"
    ),
    formats=("header", "json_fields"),
    notices={
        "denied": starts(
            r"exec_command failed[^\n]{0,80}Rejected\(",
            r"(?:exec command |patch )?rejected by user",
            r"patch rejected",
            r"(?:Wall time: [^\n]*\n)?aborted(?: by user|\Z)",
        ),
        "unknown_tool": starts("unsupported (?:custom tool )?call: "),
        "invalid_arguments": starts("failed to parse function arguments"),
        "failed": starts("(?:exec_command|write_stdin|apply_patch verification) failed"),
    },
)
