"""The pi coding agent."""

from proxy.clients.client import Client, starts
from proxy.clients.exit_codes import last_line
from proxy.clients.settings import Connection, Setting, json_file


def _settings(to: Connection) -> list[Setting]:
    window = {"contextWindow": to.context_window} if to.context_window else {}
    provider = {
        "baseUrl": to.api_url,
        "api": "openai-completions",
        "apiKey": to.api_key,
        **({"headers": to.headers} if to.headers else {}),
        "compat": {"sendSessionAffinityHeaders": True},
        "models": [{"id": to.model, **window}],
    }
    choice = {"defaultProvider": "netlift", "defaultModel": to.model}
    return [
        json_file("~/.pi/agent/models.json", {"providers": {"netlift": provider}}),
        json_file("~/.pi/agent/settings.json", choice),
    ]


CLIENT = Client(
    name="pi",
    settings=_settings,
    context_windows={"*": 128_000},
    user_agents=("pi/", "pi ("),
    own_prompts=starts(r"You are an? (?:expert )?coding assistant \w+ inside pi,"),
    root_headers=("session_id",),
    cache_key_is_session=True,
    kinds={"compaction": starts("You are a context summarization assistant")},
    summary=starts("The conversation history before this point was compacted"),
    injected=starts(
        "The following is a summary of a branch",
        r"Ran `[^\n]*`\n(?:```|\(no output\))",
        r"Attached image\(s\) from tool result",
    ),
    formats=(last_line,),
    silent_success=True,
    denials={
        "interruption": starts("Operation aborted", r".*Command aborted\Z"),
        "rule": starts("Tool execution was blocked"),
    },
    notices={
        "denied": starts(
            "Tool execution was blocked", "Skipped due to queued", "Operation aborted"
        ),
        "unknown_tool": starts(r"Tool \S+ not found\Z"),
        "invalid_arguments": starts("Validation failed for tool"),
        "failed": starts("E(?:NOENT|ACCES|ISDIR): ", r"Could not (?:find|edit) (?:the exact|file)"),
    },
)
