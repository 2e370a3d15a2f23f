"""Names the classifier, so that signals read by another version are read again."""

import zlib
from pathlib import Path

WEIGHTS_FILE = Path(__file__).with_name("weights.safetensors")

# Raise this when a change to the code alters any reading. New weights change VERSION themselves.
_CODE_REVISION = 6

VERSION = f"local-{_CODE_REVISION}-{zlib.crc32(WEIGHTS_FILE.read_bytes()):08x}"
