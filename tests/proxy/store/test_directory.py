"""The request path's own SQL, on both drivers."""

import asyncio

import pytest
from msgspec import structs

from proxy.masking import Masker
from proxy.recording.recorder import Recorder
from proxy.recording.writer import Writer
from proxy.sessions.index import SessionIndex
from proxy.store import drivers
from proxy.store.epochs import Allocation, Epoch
from proxy.store.keys import add_key
from proxy.store.reader import read_sessions
from proxy.store.records import Assignment, Link, new_turn_id

DRAW = Assignment("s", "coder", 1, "a", 0.5, "{}", None, "ann", None, 1.7e9 + 0.123456, 12)


@pytest.fixture
async def directory(log):
    driver = await drivers.connect(log.url)
    writer = Writer(Recorder(log, Masker(guess=False)), lambda *_: None)
    yield SessionIndex(driver, writer)
    writer.close()
    await driver.close()


async def test_racing_draws_agree(directory):
    rivals = [structs.replace(DRAW, arm=f"arm-{number}") for number in range(12)]
    held = await asyncio.gather(*(directory.assign(rival, 1) for rival in rivals))
    assert set(held) == {await directory.assignment("s", "coder")} <= set(rivals)


async def test_a_draw_under_an_old_epoch_is_refused(directory, log):
    newer = Epoch("coder", 2, 0.0, Allocation("a", {"a": 1}, {"a": 1}, {}))
    log.change_epoch("coder", lambda _: newer)
    assert await directory.assign(DRAW, 1) is None
    assert await directory.latest_epochs() == {"coder": newer}


async def test_the_first_prompt_settles_an_early_draw_once(directory):
    await directory.assign(structs.replace(DRAW, exclusion="awaiting_prompt"), 1)
    assert await directory.assign(DRAW, 1) == DRAW
    assert await directory.assign(structs.replace(DRAW, arm="b"), 1) == DRAW


async def test_a_link_leads_to_its_session_until_it_is_claimed(directory):
    link = Link(b"\0key", new_turn_id(), "s", "local")
    await directory.assign(DRAW, 1)
    await directory.link([link, link])
    known = await directory.look_up([link.key, b"other"])
    assert (known.links, known.assignments) == ({link.key: [link]}, {"s": {"coder": DRAW}})
    assert [await directory.unlink(link), await directory.unlink(link)] == [True, False]
    assert directory.problem is None


async def test_later_feedback_replaces_earlier(directory, log):
    await directory.add_feedback("s", "merged", 0.0)
    await directory.add_feedback("s", "merged", 1.0)
    assert next(read_sessions(log, ["s"])).feedback == {"merged": 1.0}


async def test_keys_are_read_as_stored(directory, log):
    _, key = add_key(log, "ann", opt_out=True, pinned_arm="b")
    assert await directory.client_keys() == {key.hash: key}
