"""What `netlift check` looks at: the database, and each live arm as a client would meet it."""

import asyncio

import aiohttp

from netlift.check.database import check_database
from netlift.check.finding import Finding
from netlift.check.probe import judge_refusal, judge_stream, probe_request
from netlift.check.windows import judge_window, served_window
from proxy.config import Api, Arm, Config, Experiment
from proxy.errors import NetliftError
from proxy.upstream.connections import Upstreams

_CLIENT_APIS: dict[str, Api] = {
    "codex": "responses",
    "openai-agents": "responses",
    "claude-code": "messages",
}
_PATIENCE_SECONDS = 120


async def check(config: Config, client: str | None) -> list[tuple[str, Finding]]:
    """Findings, each with the part of the config that it is about."""
    findings = [("storage", check_database(config))]
    if not config.experiments:
        findings.append(("experiments", Finding("warning", "none is defined")))
    for name, experiment in config.experiments.items():
        if experiment.advice:
            findings.append((f"experiments.{name}", Finding("warning", experiment.advice)))
    arms = {
        f"{name}/{arm_name}": (experiment, arm)
        for name, experiment in config.experiments.items()
        for arm_name, arm in experiment.arms.items()
        if arm.weight or any(other.fallback == arm_name for other in experiment.arms.values())
    }
    for name in sorted(config.upstreams.keys() - {arm.upstream for _, arm in arms.values()}):
        try:
            config.upstreams[name].api_key()
        except NetliftError as error:
            findings.append((f"upstreams.{name}", Finding("broken", str(error))))
    upstreams = Upstreams(config.server)
    try:
        results = await asyncio.gather(
            *(_check_arm(config, *pair, client, upstreams) for pair in arms.values())
        )
    finally:
        await upstreams.close()
    return findings + [(name, f) for name, found in zip(arms, results, strict=True) for f in found]


async def _check_arm(
    config: Config, experiment: Experiment, arm: Arm, client: str | None, upstreams: Upstreams
) -> list[Finding]:
    upstream = config.upstreams[arm.upstream]
    if upstream.forward_credentials:
        skipped = Finding("warning", "not called, since it takes each client's own credential")
        return [skipped, *judge_window(experiment, arm, upstream, None, client)]
    api = _CLIENT_APIS.get(client, "chat") if client else upstream.apis[0]
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            reply = await upstreams.ask(upstream, arm, api, probe_request(api, arm.model))
    except NetliftError as error:
        return [Finding("broken", str(error))]
    except (aiohttp.ClientError, TimeoutError) as error:
        fault = f"no whole answer from {upstream.base_url or upstream.provider}"
        remedy = f"start the server, or mend upstreams.{arm.upstream}.base_url"
        return [Finding("broken", f"{fault} ({str(error) or 'timed out'}); {remedy}")]
    if reply.status != 200:
        return [judge_refusal(reply.error(), arm, upstream)]
    served = await served_window(upstreams, upstream, arm.model)
    window = judge_window(experiment, arm, upstream, served, client)
    return judge_stream(api, reply.body, arm) + window
