"""A language model as the reader of messages, in place of the local classifier."""

from analysis.judge.labelling import LlmJudge
from analysis.judge.model import JudgeUnavailable

__all__ = ["JudgeUnavailable", "LlmJudge"]
