"""Reading what people type to their agents, with a small local model."""

import os

# ONNX Runtime reads this as it is imported, and otherwise gathers usage events for its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
