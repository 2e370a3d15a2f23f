"""A seeded walk through users, replicas, outages, reloads and restarts.

NETLIFT_WALKS=50 takes more walks, and NETLIFT_STEPS longer ones.
"""

import os
import random
import re
import signal
from collections import Counter

import pytest

from tests.support.fleet import Conversation, fleet

STEPS = int(os.environ.get("NETLIFT_STEPS", 250))


class Walk:
    def __init__(self, site, seed):
        self.site, self.chance = site, random.Random(seed)
        self.keys = [{"x-netlift-user": user} for user in ("ann", "bob")]
        # Without keys nothing is refused in an outage, so more sessions stray.
        self.guarded = seed % 2 == 0
        if self.guarded:
            added = (site.replicas[0].run("keys", "add", user) for user in ("ann", "bob"))
            self.keys = [{"x-netlift-key": result.stdout.strip()} for result in added]
            for replica in site.replicas:
                assert replica.http.get("/v1/models", headers=self.keys[1]).is_success
        self.talks, self.taken = [], Counter()

    def step(self):
        odds = {
            "begin": 8,
            "go_on": 60,
            "trespass": 12,
            "cut": 4,
            "mend": 5,
            "reload": 1,
            "stop": 1,
        }
        (action,) = self.chance.choices(list(odds), list(odds.values()))
        replica = self.chance.choice(self.site.replicas)
        if action == "mend" or (replica.running and (self.talks or action == "begin")):
            getattr(self, action)(replica)
            self.taken[action] += 1

    def begin(self, replica):
        form = self.chance.choice(["history", "named", "stateful"])
        self.talks.append(talk := Conversation(form, self.chance.choice(self.keys)))
        assert talk.say(replica).is_success

    def go_on(self, replica):
        talk = self.chance.choice(self.talks[-8:])
        # Only stored state whose owner cannot be verified may be refused.
        assert talk.say(replica).is_success or (self.guarded and talk.form == "stateful")

    def trespass(self, replica):
        talk = self.chance.choice(self.talks)
        lot = self.chance.random()
        if not (self.guarded and talk.response_ids):
            return
        (other,) = [key for key in self.keys if key != talk.headers]
        target, seen = (
            talk.response_ids[int(lot * len(talk.response_ids))],
            len(self.site.upstream.seen),
        )
        body = {"model": "coder", "input": "Show me"}
        replies = [
            replica.http.get(f"/v1/responses/{target}", headers=other),
            replica.http.post("/v1/responses", json=body | {"conversation": target}, headers=other),
            replica.http.post(
                "/v1/responses", json=body | {"input": [{"id": target}]}, headers=other
            ),
        ]
        assert {reply.status_code for reply in replies} <= {404, 503}
        assert len(self.site.upstream.seen) == seen

    def cut(self, replica):
        replica.cut()

    def mend(self, replica):
        replica.mend()
        if not replica.running:
            replica.start()

    def reload(self, replica):
        replica.reload(replica.config_with(b=f"weight = {self.chance.randint(1, 9)}"))

    def stop(self, replica):
        how = self.chance.choice([signal.SIGTERM, signal.SIGKILL])
        self.taken["kill"] += how == signal.SIGKILL
        assert replica.stop(how) in (0, -signal.SIGKILL)


@pytest.mark.parametrize("seed", range(int(os.environ.get("NETLIFT_WALKS", 2))))
def test_nobody_is_let_in_and_nothing_moves_or_vanishes_uncounted(postgres, tmp_path, seed):
    with fleet(postgres, tmp_path) as site:
        walk = Walk(site, seed)
        for _ in range(STEPS):
            walk.step()
        sessions, report = site.sessions(), site.report()
        ((counted,),) = site.admin("SELECT coalesce(sum(lost_turns), 0) FROM gaps")
    assert walk.taken["cut"] and walk.taken["go_on"]

    logged = {
        re.search(r"reply_\w+", str(turn["reply"]))[0]: session
        for session in sessions
        for turn in session["turns"]
    }
    missing = [reply for talk in walk.talks for reply in talk.replies if reply not in logged]
    assert len(missing) <= counted <= (len(missing) if walk.taken["kill"] else 0)

    crossed = set()
    for talk in walk.talks:
        homes = [logged[reply] for reply in talk.replies if reply in logged]
        if len(homes) == len(talk.served) and homes[0]["enrolled"]:
            assert {home["id"] for home in homes} == {homes[0]["id"]}, (talk.form, talk.arms)
            crossed |= {homes[0]["id"]} if set(talk.arms) != {homes[0]["arm"]} else set()
    reported = sum(arm["delivery"]["crossed_over"] for arm in report["arms"])
    assert len(crossed) <= reported <= len(crossed) + len(missing)
