"""Where the proxy listens, where it logs and whom it calls."""

import ipaddress
import os
import re
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from proxy.config.base import Api, Duration, Section, Timeout
from proxy.errors import NetliftError
from proxy.models.capabilities import Capabilities, describe
from proxy.models.vendors import vendor_of


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Server(Section):
    host: str = "127.0.0.1"
    port: int = Field(8400, ge=0, le=65535)
    default_upstream: str | None = None
    max_body_mb: float = Field(64, gt=0)
    max_reply_mb: float = Field(64, gt=0)
    connect_timeout: Timeout = timedelta(seconds=10)
    idle_timeout: Timeout = timedelta(minutes=20)
    turn_timeout: Timeout = timedelta(hours=2)
    drain_timeout: Duration = timedelta(minutes=10)
    preload_translator: bool = False
    allow_unauthenticated: bool = False
    allowed_hosts: list[str] = Field(default_factory=list)
    tls_certificate: Path | None = None
    tls_key: Path | None = None


class Storage(Section):
    url: str = Field("sqlite:///netlift.db", repr=False)
    mask_secrets: bool = True
    retention: Timeout | None = None

    @field_validator("url")
    @classmethod
    def _known_database(cls, url: str) -> str:
        if not re.match(r"sqlite:///(?!:memory:).|postgres(ql)?://", url):
            raise ValueError("write sqlite:///FILE or postgresql://USER@HOST/DATABASE")
        return url


class Upstream(Section):
    base_url: str | None = None
    apis: list[Api] = Field(default=["chat"], min_length=1)
    api_key_env: str | None = None
    forward_credentials: bool = False
    stream_usage: bool = True
    strip_billing_header: bool = False
    provider: str | None = None
    vendor: str | None = Field(
        None, description="Whose API this is, by litellm's name, where the URL does not tell."
    )
    models: list[str] = Field(
        default_factory=list,
        description="Names or patterns of models that go here if no experiment claims them.",
    )
    provider_options: dict[str, Any] = Field(default_factory=dict, repr=False)

    @field_validator("base_url")
    @classmethod
    def _plain_http_url(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write a full URL, such as http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise ValueError("leave out the login and the query; name the key in api_key_env")
        return url.strip().rstrip("/")

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str) -> str:
        # Long unbroken mixed-case runs are keys pasted in by mistake, and must not be echoed.
        pasted = name != name.upper() and re.search(r"[A-Za-z0-9]{20}", name)
        if pasted or not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("give the name of an environment variable, not the key itself")
        return name

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if not (self.base_url or self.provider):
            raise ValueError("needs a base_url or a litellm provider")
        if self.forward_credentials and self.api_key_env:
            raise ValueError("takes api_key_env or forward_credentials, not both")
        return self

    def speaks(self, api: Api) -> bool:
        """Whether requests in this API are relayed as they are, rather than translated."""
        return self.provider is None and api in self.apis

    def serves(self, model: str) -> bool:
        return any(fnmatchcase(model, pattern) for pattern in self.models)

    def vendor_name(self) -> str | None:
        return self.vendor or vendor_of(self.provider, self.base_url)

    def capabilities(self, model: str) -> Capabilities:
        # An Azure deployment has a name of the user's choosing.
        return describe(str(self.provider_options.get("base_model", model)), self.vendor_name())

    def api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        key = os.environ.get(self.api_key_env, "").strip()
        if not key:
            raise NetliftError(
                f"the environment variable {self.api_key_env} is not set or is empty; "
                "export the upstream's key in it, or remove api_key_env"
            )
        if not (key.isascii() and key.isprintable()):
            raise NetliftError(f"{self.api_key_env} holds characters that no API key has")
        return key


class Tools(Section):
    exit_code_patterns: list[re.Pattern[str]] = Field(default_factory=list)

    @field_validator("exit_code_patterns")
    @classmethod
    def _one_group(cls, patterns: list[re.Pattern[str]]) -> list[re.Pattern[str]]:
        if any(pattern.groups != 1 for pattern in patterns):
            raise ValueError("each pattern needs exactly one group, around the exit code")
        return patterns
