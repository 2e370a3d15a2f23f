"""Anthropic's Claude Code."""

from proxy.clients.client import Client, Headers, starts
from proxy.clients.settings import Connection, Setting, exports
from proxy.protocols.turn import Kind, Request

_CLASSES: dict[str, Kind] = {
    "main": "main",
    "auxiliary": "side",
    "compaction": "compaction",
    "subagent": "subagent",
    "workflow": "subagent",
}


def _kind(headers: Headers, request: Request) -> Kind | None:
    if kind := _CLASSES.get(headers.get("x-claude-code-request-class", "")):
        return kind
    if "x-claude-code-agent-id" in headers:
        return "subagent"
    # Chores have a prompt of their own, one message and a tool list that is there but empty.
    chore = request.body.get("tools") == [] and len(request.messages) == 2
    return "side" if chore and len(request.messages[0].parts) > 1 else None


def _settings(to: Connection) -> list[Setting]:
    return [
        exports(
            ANTHROPIC_BASE_URL=to.url,
            ANTHROPIC_AUTH_TOKEN=None if to.own_login else to.api_key,
            ANTHROPIC_CUSTOM_HEADERS="\n".join(map(": ".join, to.headers.items())) or None,
            ANTHROPIC_MODEL=to.model,
            # Its chores name a small model, which the proxy may have no upstream for.
            ANTHROPIC_DEFAULT_HAIKU_MODEL=None if to.own_login else to.model,
            CLAUDE_CODE_GATEWAY_HINT_HEADERS=1,
            CLAUDE_CODE_MAX_CONTEXT_TOKENS=to.context_window,
        )
    ]


CLAUDE_CODE = Client(
    name="claude-code",
    settings=_settings,
    context_windows={
        "*[[]1m]": 1_000_000,
        "claude-3*": 200_000,
        "claude-*-4-[0-6]*": 200_000,
        "claude-*": 400_000,
        "*": 1_000_000,
    },
    user_agents=("claude-cli", "claude-code"),
    own_headers=("x-claude-code-session-id", "x-claude-code-agent-id"),
    own_prompts=starts("x-anthropic-billing-header:", "You are Claude Code,"),
    declared_kind=_kind,
    kinds={
        "compaction": starts(
            r"CRITICAL: Respond with TEXT ONLY\.",
            "Your task is to create a detailed summary of the conversation",
            "You are a helpful AI assistant tasked with summarizing conversations",
        ),
        "side": starts(
            "You are naming a coding session",
            "Generate a concise, sentence-case title",
            "Analyze if this message indicates a new conversation topic",
            "Summarize this coding conversation",
            "You are a security monitor",
            "You are an assistant for performing a web search",
            "Your task is to process Bash commands",
            "Extract any file paths that this command",
            r"\[SUGGESTION MODE",
            "<system-reminder>This is a side question",
            "The user stepped away and is coming back",
        ),
    },
    canned=starts(r"No response requested\.\Z"),
    summary=starts("This session is being continued from a previous conversation"),
    injected=starts(
        r"\[SYSTEM NOTIFICATION",
        r"\[Image(?::| source:) ",
        "Caveat: The messages below were generated",
        "Base directory for this skill:",
        r"\w+ hook (?:feedback|additional context):",
        r"Continue from where you left off\.",
        "Output token limit hit",
        r"Tool loaded\.\Z",
    ),
    wrappers=starts(
        r"\[Request interrupted[^\]]{0,80}\](.*)",
        r"\[Tool call refused by user\](.*)",
        r"(?:<system-reminder>\s*)?The user sent (?:a new|the following) message[^\n]*\n(.*?)"
        r"(?:\n\n(?:This is how Claude Code|IMPORTANT: After|Please address this)|\Z)",
    ),
    formats=("error_line",),
    silent_success=True,
    notices={
        "running": starts(
            "Command running in background with ID",
            "Command was manually backgrounded",
            r"Command did not complete within [^\n]{0,40} moved to the background",
        ),
        "unknown_tool": starts("<tool_use_error>Error: No such tool available"),
        "invalid_arguments": starts("<tool_use_error>InputValidationError"),
        "timeout": starts("Command timed out after"),
        "denied": starts(
            "The user doesn't want to",
            r"\[(?:Request interrupted|Tool call skipped)",
            "(?:<tool_use_error>)?(?:Blocked|Cancelled): ",
            "<tool_use_error>Sibling tool call errored",
            "Permission (?:to use|for this) ",
            "Claude requested permissions",
            r"[^\n]{0,400}(?:needs approval|requires? (?:\w+ )?approval|was blocked\. For)",
        ),
    },
)
