"""Gets the replies that a run lacks: a few at a time, within a spending cap."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from analysis.cost import turn_cost
from analysis.progress import progress
from analysis.screening.case import Case
from analysis.screening.evalset.chat import chat_reply
from analysis.screening.replay.runs import ArmAnswer, Run
from proxy.config import Arm
from proxy.masking import Masker
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Json, Usage
from proxy.protocols.wire import canonical_json
from proxy.translate.failures import read_error

_BYTES_PER_TOKEN = 3.5
_LEAST_OUTPUT_TOKENS = 200
_ATTEMPTS = 3
_LONGEST_WAIT_SECONDS = 60
_HOPELESS = 5  # failed cases in a row
_ABOUT_THE_CASE = (400, 413, 422)
_ABOUT_THE_ARM = (401, 402, 403, 404, 405)


class Response(NamedTuple):
    status: int
    body: bytes
    retry_after: str = ""


# Takes a chat request with no model. A connection that fails is a status 502.
Send = Callable[[Arm, Json], Awaitable[Response]]


class Target(NamedTuple):
    name: str
    arm: Arm
    provider: str | None

    @property
    def definition(self) -> str:
        sent = self.arm.model_dump(
            mode="json", include={"upstream", "model", "set", "drop", "rename", "system_prompt"}
        )
        return hashlib.sha256(canonical_json(sent)).hexdigest()[:16]

    def cost(self, usage: Usage) -> float | None:
        return turn_cost(usage, self.arm.model, self.provider, self.arm.price)


class ReplayJob(NamedTuple):
    target: Target
    key: str
    case: Case

    @property
    def request(self) -> Json:
        tools = {"tools": self.case.tools} if self.case.tools else {}
        return {"messages": self.case.messages} | tools

    def estimate(self) -> Usage:
        """The reply is taken to be as long as the recorded one, and nothing to be cached."""
        sent, said = (len(wire.encode(part)) for part in (self.request, self.case.recorded))
        output = max(round(said / _BYTES_PER_TOKEN), _LEAST_OUTPUT_TOKENS)
        return Usage(round(sent / _BYTES_PER_TOKEN), output_tokens=output)


def answers_of(run: Run, target: Target, cases: Mapping[str, Case]) -> dict[str, ArmAnswer]:
    """Those that the arm, as it is now defined, gave to these cases."""
    stored, definition = run.answers.get(target.name, {}), target.definition
    return {k: stored[k] for k in cases if k in stored and stored[k].definition == definition}


def missing_jobs(run: Run, targets: Sequence[Target], cases: Mapping[str, Case]) -> list[ReplayJob]:
    """Case by case, so that a run that stops early still has pairs."""
    done = [answers_of(run, target, cases) for target in targets]
    return [
        ReplayJob(target, key, case)
        for key, case in cases.items()
        for target, answers in zip(targets, done, strict=True)
        if key not in answers
    ]


class Asker:
    def __init__(self, run: Run, send: Send, masker: Masker, spending_cap: float) -> None:
        self.problems: dict[str, str] = {}  # arm -> why its last unanswered case went so
        self._run, self._send, self._masker, self._cap = run, send, masker, spending_cap
        self._spent = 0.0
        self._failures: Counter[str] = Counter()

    async def ask(self, jobs: Sequence[ReplayJob], concurrency: int) -> None:
        async def work(waiting: Iterator[ReplayJob]) -> None:
            for job in waiting:
                if self._spent >= self._cap:
                    self.problems[job.target.name] = f"the run has spent its cap of ${self._cap:g}"
                elif self._failures[job.target.name] < _HOPELESS:
                    await self._ask(job)
                advance(1)

        shared = iter(jobs)
        with progress("Replaying", len(jobs)) as advance:
            await asyncio.gather(*(work(shared) for _ in range(concurrency)))

    async def _ask(self, job: ReplayJob) -> None:
        name = job.target.name
        for attempt in range(1, _ATTEMPTS + 1):
            response = await self._send(job.target.arm, job.request)
            if (answer := self._read(job, response)) is not None:
                self._failures[name] = 0
                self._spent += answer.dollars or 0
                self._run.add(answer)
                return
            if response.status in _ABOUT_THE_ARM:
                self._failures[name] = _HOPELESS
                return
            if attempt < _ATTEMPTS:
                asked = response.retry_after
                await asyncio.sleep(
                    min(int(asked[:9]), _LONGEST_WAIT_SECONDS) if asked.isdecimal() else attempt
                )
        self._failures[name] += 1

    def _read(self, job: ReplayJob, response: Response) -> ArmAnswer | None:
        """None if the fault lies with the upstream, and a later try may do better."""
        target, data = job.target, self._masker.mask_json(response.body)
        body = wire.decode_object(data)
        reply = PROTOCOLS["chat"].read_reply(body or {})
        answer = ArmAnswer(
            case=job.case.id,
            key=job.key,
            arm=target.name,
            model=target.arm.model,
            definition=target.definition,
        )
        if response.status == 200 and reply.messages and not reply.error:
            answer.reply = chat_reply(reply.message)
            known = reply.usage.input_tokens and reply.usage.output_tokens is not None
            answer.dollars = target.cost(reply.usage if known else job.estimate())
            return answer
        said = read_error(response.status, body or data.decode(errors="replace"))
        fault = f"status {response.status}: {str(said)[:300]}"
        if response.status in _ABOUT_THE_CASE:
            answer.refusal = fault
            return answer
        self.problems[target.name] = fault
        return None
