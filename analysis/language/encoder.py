"""The pretrained encoder's files."""

from proxy.errors import NetliftError


class EncoderUnavailable(NetliftError):
    """The pretrained encoder is neither on disk nor within reach."""
