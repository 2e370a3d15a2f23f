"""The quality of shell commands, judged from their syntax trees and from how they ran."""

from analysis.signals.commands.findings import UNSAFE, command_findings, session_findings

__all__ = ["UNSAFE", "command_findings", "session_findings"]
