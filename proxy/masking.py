"""Hides secrets in what is stored. Nothing here touches the wire."""

from collections.abc import Iterable

import re2

from proxy.protocols import wire

MASK = b"[masked]"

# These run over encoded JSON, so none may match half of an escape or a closing quote.
_TOKENS = (
    r"(?:sk|rk)[-_][A-Za-z0-9_-]*[A-Za-z0-9]{16}[A-Za-z0-9_-]*",
    r"sk-(?:ant|proj|or|svcacct)-[A-Za-z0-9_-]{16,}",
    r"nl-[A-Za-z0-9_-]{40,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"(?:gh[pousr]_|github_pat_|glpat-|hf_|npm_|gsk_|xai-|pypi-|whsec_)[A-Za-z0-9_-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}",
    r"AIza[A-Za-z0-9_-]{35}",
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]+",
)
_NAME = r"(?:SECRET|TOKEN|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY|PRIVATE_KEY|SECRET_KEY)"
_VALUE = r"[A-Za-z0-9_+/=.!@#%^*~-]"
_QUOTE = r"""(?:\\+"|')"""
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
# Each is what leads up to a secret and stays, then the secret.
_SECRETS = (
    (r"(?:\b|\\[nrt])", "|".join(_TOKENS)),
    (_PRIVATE_KEY, r"(?:[A-Za-z0-9+/=\s]|\\+[nr])+"),
    (r"[a-z]://[A-Za-z0-9_.%-]*:", r"[A-Za-z0-9_+=.!#%^*~$&-]+@"),
    (r"(?:Bearer|(?i:authorization): Basic) ", _VALUE + "{16,}"),
    (rf"{_NAME}(?:=|: ){_QUOTE}?", _VALUE + "{8,}"),
    (rf"(?i:{_NAME}){_QUOTE}? ?[=:] ?{_QUOTE}", _VALUE + "{8,}"),
    (r"(?:aws_secret_access_key ?= ?|password=|hooks\.slack\.com/services/)", _VALUE + "{8,}"),
)


class Masker:
    def __init__(self, known_keys: Iterable[str] = (), *, guess: bool = True) -> None:
        """`known_keys` are always hidden; with `guess`, so is whatever looks like a secret."""
        # A placeholder key such as "none" would blot out ordinary words.
        self._known = [key.encode() for key in known_keys if len(key) >= 8]
        secrets = "|".join(f"({lead})(?:{secret})" for lead, secret in _SECRETS)
        # RE2 takes linear time and frees the interpreter while it scans a large message.
        self._pattern = re2.compile(secrets.encode()) if guess else None

    def mask_json(self, data: bytes) -> bytes:
        for key in self._known:
            data = data.replace(key, MASK)
        if self._pattern is None or not self._pattern.search(data):
            return data
        return bytes(self._pattern.sub(_hide, data))

    def mask_text(self, text: str) -> str:
        return str(wire.decode(self.mask_json(wire.encode(text))))


def _hide(match: "re2._Match[bytes]") -> bytes:
    lead = next(group for group in match.groups() if group is not None)
    return bytes(lead + MASK + b"@" * match.group().endswith(b"@"))
