"""Errors, from the words of any upstream to the words that the client acts on."""

import re
from collections.abc import Mapping

from proxy.config import Api
from proxy.errors import RequestError
from proxy.masking import Masker
from proxy.protocols import wire
from proxy.translate.exchange import UpstreamError

_LONGEST_MESSAGE = 4000
_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|maximum context length|prompt is too long|input is too long"
    r"|exceeds? (?:the )?(?:model's |available |maximum )*context|maximum model length"
    r"|longer than the model's context|exceeds the maximum number of tokens"
    r"|context length is only|ContextWindowExceeded",
    re.IGNORECASE,
)
_STATUSES = {"overloaded_error": 529, "rate_limit_error": 429, "rate_limit_exceeded": 429}


def read_error(
    status: int | None, body: object, headers: Mapping[str, str] | None = None
) -> UpstreamError:
    """Error bodies are wrapped, flat, in an array or plain text. A stream's have no status."""
    outer = next(iter(wire.as_objects(body)), body)
    error = wire.as_object(outer).get("error") or outer
    fields = wire.as_object(error)
    code = wire.as_text(fields.get("code")) or wire.as_text(fields.get("type")) or "upstream_error"
    message = wire.error_text(fields.get("detail") or error) or f"the upstream answered {status}"
    return UpstreamError(status or _STATUSES.get(code, 502), code, message, headers)


def for_client(error: RequestError, api: Api, masker: Masker) -> tuple[int, str, str]:
    """The status, code and message. Agents compact only on their own vendor's sign of overflow."""
    message = masker.mask_text(str(error))[:_LONGEST_MESSAGE]
    if error.status == 429 or not _OVERFLOW.search(f"{error.code} {message}"):
        return error.status, error.code, message
    if api == "messages" and not message.startswith("prompt is too long"):
        message = f"prompt is too long: {message}"
    return 400, "context_length_exceeded", message
