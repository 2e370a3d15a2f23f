"""The formats of transcript.

Each is a module with a `NAME`, `fits(record)`, and `read(source)`, which yields conversations.
"""

from analysis.history.importing.formats import claude_code, codex, mini_swe_agent, openai, swe_agent

# The most general comes last.
FORMATS = (claude_code, codex, mini_swe_agent, swe_agent, openai)
