"""A first config, from two model names."""

import json
import re
from dataclasses import dataclass

from pydantic import ValidationError

from proxy.config import Upstream
from proxy.errors import NetliftError

EXPERIMENT = "coder"
LOCAL_URL = "http://127.0.0.1:8000/v1"

# The first API of each is the one that other clients are translated to.
_VENDORS = {
    "openai": Upstream(
        base_url="https://api.openai.com/v1",
        apis=["responses", "chat"],
        api_key_env="OPENAI_API_KEY",
    ),
    "anthropic": Upstream(
        base_url="https://api.anthropic.com/v1", apis=["messages"], api_key_env="ANTHROPIC_API_KEY"
    ),
    "gemini": Upstream(provider="gemini", api_key_env="GEMINI_API_KEY"),
    "xai": Upstream(base_url="https://api.x.ai/v1", api_key_env="XAI_API_KEY"),
    "deepseek": Upstream(base_url="https://api.deepseek.com/v1", api_key_env="DEEPSEEK_API_KEY"),
    "azure": Upstream(provider="azure", api_key_env="AZURE_API_KEY"),
    "bedrock": Upstream(provider="bedrock"),
    "vertex_ai": Upstream(provider="vertex_ai"),
    "ollama": Upstream(provider="ollama"),
}
_WELL_KNOWN = {
    "openai": r"(?:openai/)?((?:gpt-(?!oss)|chatgpt-|codex-|o\d\b).*)",
    "anthropic": r"(?:anthropic/)?(claude-.+)",
    "gemini": r"(?:gemini/)?(gemini-.+)",
    "xai": r"(?:xai/)?(grok-.+)",
    "deepseek": r"(?:deepseek/)?(deepseek-(?:chat|reasoner))",
} | {name: rf"{name}/(.+)" for name in ("azure", "bedrock", "vertex_ai", "ollama")}
# A URL given with one of these is that provider's endpoint, not a compatible server.
_KEEP_PROVIDER = ("azure", "bedrock", "vertex_ai", "ollama")


@dataclass(frozen=True)
class ServedModel:
    model: str
    upstream_name: str
    upstream: Upstream


def served_model(model: str, base_url: str | None, api_key_env: str | None) -> ServedModel:
    """Where a model is served: at the URL given, else by its vendor, else on this machine."""
    model = model.strip()
    if not model or not model.isprintable():
        raise NetliftError("a model name must be printable text, such as gpt-5 or qwen3-coder")
    name, known = "local", Upstream(base_url=LOCAL_URL)
    for vendor, pattern in _WELL_KNOWN.items():
        found = re.fullmatch(pattern, model)
        vendors_url = base_url and base_url.strip().rstrip("/") == _VENDORS[vendor].base_url
        if found and (not base_url or vendors_url or vendor in _KEEP_PROVIDER):
            model, name, known = found[1], vendor, _VENDORS[vendor]
            break
    given = {"base_url": base_url, "api_key_env": api_key_env}
    fields = known.model_dump(exclude_unset=True) | {k: v for k, v in given.items() if v}
    try:
        return ServedModel(model, name, Upstream(**fields))
    except ValidationError as error:
        problem = error.errors()[0]
        option = str(problem["loc"][0]).replace("_", "-")
        raise NetliftError(f"--{option}: {problem['msg'].removeprefix('Value error, ')}") from None


def starter_config(control: ServedModel, rival: ServedModel) -> str:
    second = rival.upstream_name
    if second == control.upstream_name and rival.upstream != control.upstream:
        second += "-b"
    upstreams = {control.upstream_name: control.upstream, second: rival.upstream}
    arm_a, arm_b = _arm_name(control.model), _arm_name(rival.model)
    arm_b += "-b" * (arm_a == arm_b)
    arms = {arm_a: (control.upstream_name, control.model), arm_b: (second, rival.model)}

    lines = ["[server]", _line("port", 8400)]
    if control.upstream_name in ("openai", "anthropic"):
        note = "serves any other model that a client asks for"
        lines.append(_line("default_upstream", control.upstream_name, note))
    for name, upstream in upstreams.items():
        lines += ["", f"[upstreams.{name}]"]
        fields = upstream.model_dump(exclude_unset=True, exclude={"apis"})
        lines += [_line(key, value) for key, value in fields.items()]
        if upstream.provider is None:
            note = "of chat, responses, messages; the others are translated"
            lines.append(_line("apis", upstream.apis, note))
    models = list(dict.fromkeys([EXPERIMENT, control.model, rival.model]))
    lines += ["", f"[experiments.{EXPERIMENT}]"]
    lines += [_line("models", models, "what clients ask for"), _line("control", arm_a)]
    lines.append(_line("score", 2, "how each reply was received, and how each task ended"))
    for name, (upstream_name, model) in arms.items():
        lines += ["", f"[experiments.{EXPERIMENT}.arms.{name}]"]
        lines += [_line("upstream", upstream_name), _line("model", model)]
    return "\n".join(lines) + "\n"


def _arm_name(model: str) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", model.rpartition("/")[2].lower()))
    return "model" if name in ("", "average") else name


def _line(key: str, value: object, note: str | None = None) -> str:
    # Printable text, numbers and lists are written alike in JSON and TOML.
    return f"{key} = {json.dumps(value, ensure_ascii=False)}" + (f"  # {note}" if note else "")
