"""A program on the OpenAI Agents SDK. Each run adds its argument to one saved conversation."""

import json
import subprocess
import sys

from agents import Agent, Runner, SQLiteSession, function_tool


@function_tool
def bash(command: str) -> str:
    """Runs a shell command."""
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return json.dumps({"exit_code": done.returncode, "output": done.stdout + done.stderr})


agent = Agent(name="helper", instructions="Help the user.", tools=[bash])
Runner.run_sync(agent, sys.argv[1], session=SQLiteSession("notes", "conversation.db"))
