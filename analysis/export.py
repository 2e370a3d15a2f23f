"""The log as plain records: one for each session and experiment."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import Any, BinaryIO

import msgspec

from proxy.epochs import Epoch
from proxy.protocols import PROTOCOLS, wire
from proxy.store import packing
from proxy.store.log import Log
from proxy.store.reader import Bodies, LoggedTurn, Session, read_bodies, read_sessions, session_ids
from proxy.store.records import Assignment
from proxy.turn import Json

_BULKY_FIELDS = ("tools", "system", "instructions")
_PARQUET_ROWS_AT_ONCE = 500


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def export_records(log: Log) -> Iterator[Json]:
    ids = session_ids(log)

    @cache
    def epoch(experiment: str, number: int) -> Epoch | None:
        return next((e for e in log.epochs(experiment) if e.number == number), None)

    for session in read_sessions(log, ids):
        bodies = read_bodies(log, session)
        for assignment in session.assignments:
            drawn_in = epoch(assignment.experiment, assignment.epoch)
            turns = session.turns_of(assignment.experiment)
            yield _record(session, assignment, drawn_in, turns, bodies)
        assigned = {assignment.experiment for assignment in session.assignments}
        for experiment in dict.fromkeys(logged.turn.experiment for logged in session.turns):
            if experiment not in assigned and (turns := session.turns_of(experiment)):
                yield _record(session, None, None, turns, bodies)


def write_jsonl(records: Iterable[Json], file: BinaryIO) -> None:
    for record in records:
        line = wire.encode(record)
        # Python's splitlines and some editors break a line at these, though JSON does not.
        for separator in "\x85\u2028\u2029":
            line = line.replace(separator.encode(), json.dumps(separator).strip('"').encode())
        file.write(line + b"\n")


def _record(
    session: Session,
    assignment: Assignment | None,
    epoch: Epoch | None,
    turns: list[LoggedTurn],
    bodies: dict[int, Bodies],
) -> Json:
    origin = assignment or turns[0].turn
    drawn = assignment is not None and assignment.probability is not None
    previous: Bodies | None = None
    turn_records = []
    for logged in turns:
        kept = bodies.get(logged.turn.id)
        turn_records.append(_turn_record(logged) | _text_record(kept, previous))
        previous = kept or previous
    return {
        "id": session.id,
        "experiment": origin.experiment,
        "arm": assignment and assignment.arm,
        "probability": assignment and assignment.probability,
        "enrolled": assignment is not None and assignment.enrolled,
        "user": origin.user_name,
        "client": origin.client,
        "started_at": timestamp(origin.started_at),
        "label": next(filter(None, (logged.turn.label for logged in turns)), None),
        "exclusion": assignment and assignment.exclusion,
        "ambiguous": any(logged.turn.ambiguous for logged in turns),
        "probabilities": epoch.arms.probabilities if epoch and drawn else None,
        "levels": assignment.drawn_levels if assignment else {},
        "entry_chars": assignment and assignment.entry_chars,
        "epoch": msgspec.to_builtins(epoch),
        "feedback": session.feedback,
        "turns": turn_records,
    }


def _turn_record(logged: LoggedTurn) -> Json:
    turn = logged.turn
    # Turn ids pass 2**53, where JavaScript and jq would round them.
    return {
        "id": str(turn.id),
        "kind": turn.kind,
        "status": turn.status,
        "ending": turn.ending,
        "error": turn.error,
        "started_at": timestamp(turn.started_at),
        "api": turn.api,
        "experiment": turn.experiment,
        "requested_model": turn.requested_model,
        "served_model": turn.served_model,
        "arm": turn.arm,
        "upstream": turn.upstream,
        "translated": turn.translated,
        "dropped": turn.dropped.split(",") if turn.dropped else [],
        "ambiguous": turn.ambiguous,
        "first_byte_ms": turn.first_byte_ms,
        "latency_ms": turn.latency_ms,
        "usage": msgspec.to_builtins(turn.usage),
        "continues": turn.anchor_id and str(turn.anchor_id),
        "new_from": turn.new_from,
        "extractor": turn.extractor,
        "human_text": logged.human_text,
        "tool_calls": msgspec.to_builtins(logged.actions),
        "tool_results": [
            msgspec.to_builtins(item.result)
            | {"failed": item.result.failed, "issued_by": item.issued_by and str(item.issued_by)}
            for item in logged.results
        ],
    }


def _text_record(kept: Bodies | None, previous: Bodies | None) -> Json:
    """What the previous request already holds is pointed at, so a line stays linear in size."""
    if kept is None:
        return {"request": None, "unchanged": [], "reply": None}
    before = previous.request if previous else {}
    unchanged = [k for k in _BULKY_FIELDS if k in before and before[k] == kept.request.get(k)]
    request = {key: value for key, value in kept.request.items() if key not in unchanged}
    field = PROTOCOLS[kept.turn.api].history_field
    if isinstance(history := request.get(field), list) and isinstance(before.get(field), list):
        # Equal contents are one object, so identity stands in for comparing them.
        by_identity = {id(item): item for item in history}
        request[field] = [
            {"from_previous": list(step)} if isinstance(step, tuple) else by_identity[step]
            for step in packing.delta([id(item) for item in before[field]], map(id, history))
        ]
    return {"request": request, "unchanged": unchanged, "reply": kept.reply}


def write_parquet(records: Iterable[Json], file: BinaryIO) -> None:
    """The same records. Whatever has no fixed shape is a column of JSON text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    text, whole, real, flag = pa.string(), pa.int64(), pa.float64(), pa.bool_()
    moment = pa.timestamp("us", tz="UTC")

    def columns(kind: Any, names: str) -> list[tuple[str, Any]]:
        return [(name, kind) for name in names.split()]

    counts = "input_tokens cache_read_tokens cache_write_tokens output_tokens cache_write_1h_tokens"
    result = columns(text, "call_id tool outcome command issued_by")
    result += [("exit_code", whole), *columns(flag, "failed is_command")]
    turn = [
        *columns(text, "id kind ending error api experiment requested_model served_model arm"),
        *columns(text, "upstream continues extractor human_text request reply"),
        *columns(whole, "status new_from"),
        *columns(real, "first_byte_ms latency_ms"),
        *columns(flag, "translated ambiguous"),
        *columns(pa.list_(text), "dropped unchanged"),
        ("started_at", moment),
        ("usage", pa.struct([*columns(whole, counts), ("service_tier", text)])),
        ("tool_calls", pa.list_(pa.struct(columns(text, "call_id tool command fault")))),
        ("tool_results", pa.list_(pa.struct(result))),
    ]
    schema = pa.schema(
        [
            *columns(text, "id experiment arm user client label exclusion epoch"),
            *columns(flag, "enrolled ambiguous"),
            *columns(pa.map_(text, real), "probabilities feedback"),
            ("probability", real),
            ("started_at", moment),
            ("levels", pa.map_(text, text)),
            ("entry_chars", whole),
            ("turns", pa.list_(pa.struct(turn))),
        ]
    )
    rows = (
        _flattened(record, "epoch")
        | {"turns": [_flattened(turn, "request", "reply") for turn in record["turns"]]}
        for record in records
    )
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        while batch := list(islice(rows, _PARQUET_ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _flattened(record: Json, *free_form: str) -> Json:
    as_text = {k: wire.encode(record[k]).decode() for k in free_form if record[k] is not None}
    return record | as_text | {"started_at": datetime.fromisoformat(record["started_at"])}
