"""mini-swe-agent, with tool calls or with commands in plain text."""

from proxy.clients.client import Client, starts
from proxy.clients.settings import Connection, Setting, exports

_OBSERVATION = r"<returncode>-?\d|<exception>.*</exception>\s*<returncode>"


def _settings(to: Connection) -> list[Setting]:
    return [
        exports(
            OPENAI_BASE_URL=to.api_url,
            OPENAI_API_KEY=to.api_key,
            MSWEA_MODEL_NAME=f"openai/{to.model}",
            # It stops at the first reply from a model whose price it does not know.
            MSWEA_COST_TRACKING="ignore_errors",
        )
    ]


MINI_SWE_AGENT = Client(
    name="mini-swe-agent",
    settings=_settings,
    own_prompts=starts(
        r"You are a helpful assistant that can interact (?:multiple times )?with a computer",
        _OBSERVATION,
    ),
    injected=starts(
        _OBSERVATION,
        r'\{\n  "returncode": ',
        r"(?:Format|Tool call) error:\n",
        "Your previous response reached the output token limit",
        "Please always provide EXACTLY ONE action",
        "The last command <command>",
        r"User command: \n```",
        r"Commands? not executed\. Switching",
        r"Switched to human mode\.\Z",
        "Interrupted by user: Temporary interruption caught",
    ),
    wrappers=starts(
        r"Please solve this issue: (.*?)\nYou can execute bash commands",
        r"<pr_description>\s*Consider the following PR description:(.*?)</pr_description>",
        r"Commands? not executed\. The user rejected [^:]{0,60}: (.*)",
        r"(?:The user added a new task|Interrupted by user): (.*)",
    ),
    formats=("tagged", "json_fields"),
)
