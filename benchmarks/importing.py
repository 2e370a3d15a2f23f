"""The CPU time of an import, for many short sessions and for one that is never compacted.

python -m benchmarks.importing
"""

import json
import tempfile
import time
from pathlib import Path

from analysis.history.importing.batch import Batch
from analysis.history.importing.importer import Importer
from proxy.config import Config
from proxy.masking import Masker
from proxy.store.log import Log

SHAPES = ((100, 20), (10, 200), (1, 2_400))  # sessions, and turns in each


def session(number: int, turns: int) -> str:
    messages: list[dict[str, object]] = [{"role": "user", "content": f"Task {number}"}]
    for turn in range(turns):
        function = {"name": "bash", "arguments": json.dumps({"command": f"cat file-{turn}"})}
        call = {"id": f"call-{turn}", "type": "function", "function": function}
        output = json.dumps({"exit_code": 0, "output": f"line {number} {turn}\n" * 150})
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    return json.dumps({"messages": messages[:-1]})


def seconds(path: Path, log: Log) -> float:
    started = time.process_time()
    Importer(Batch(log, Config(), Masker()), None, print).add(path)
    return time.process_time() - started


def main() -> None:
    for sessions, turns in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "history.jsonl")
            path.write_text("\n".join(session(number, turns) for number in range(sessions)))
            with Log(f"sqlite:///{folder}/netlift.db", create=True) as log:
                first, again = seconds(path, log), seconds(path, log)
            each = 1000 * first / (sessions * turns)
            print(f"{sessions} x {turns} turns: {each:.2f} ms a turn; again: {again / first:.0%}")


if __name__ == "__main__":
    main()
