"""What the serving process and the translating process tell each other."""

from msgspec import Struct

from proxy.config import Api
from proxy.protocols.turn import Json

DROPPED_HEADER = "x-netlift-dropped"
USAGE_HEADER = "x-netlift-usage"
# Marks the zeros that stand in for counts where the client's API cannot leave them out.
USAGE_UNKNOWN = "netlift_usage_unknown"


class Setup(Struct, frozen=True):
    """The first line of the child's input. The child exits when that input closes."""

    secret: str
    connect_timeout: float


class TranslationJob(Struct, frozen=True):
    """The first line of each request to the child. The client's body follows it."""

    api: Api
    upstream: Json
    api_key: str | None
    headers: dict[str, str]
