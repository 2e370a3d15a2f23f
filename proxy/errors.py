class NetliftError(Exception):
    """A fault that the user can mend. Its message names the cause and never holds a key."""


class RequestError(NetliftError):
    """A request that the proxy answers itself, in the error envelope of the route called."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
