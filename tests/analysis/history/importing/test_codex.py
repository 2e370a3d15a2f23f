from tests.support.transcripts import Codex


def worked():
    session = Codex().user("Fix the build").item("reasoning", encrypted_content="sealed")
    session.call("a", "make").call("b", "grep x notes").result("a", 2).result("b", 1)
    return session.reply("Done.")


def test_items_become_turns_and_events_are_not_read_twice(desk):
    session = worked().user("No, use ninja").reply("Changed.")
    desk.take(desk.write(session.name, session.rows))
    assert desk.turns() == [
        ["main > Fix the build", "main failed:2 benign:1", "main > No, use ninja"]
    ]
    (line,) = desk.sessions()
    assert (line["client"], line["label"]) == ("codex", session.id)
    assert line["turns"][0]["request"]["instructions"] == "Be brief."


def test_usage_finds_its_reply_on_either_side_and_once(desk):
    after = Codex().user("One").reply("A").count(5, input_tokens=5, cached_input_tokens=2)
    after.count(5, input_tokens=5).user("Two").reply("B").count(12, input_tokens=7)
    before = Codex().user("Three").count(3, input_tokens=3).reply("C")
    before.user("Four").count(10, input_tokens=7).reply("D")
    desk.take(*(desk.write(session.name, session.rows) for session in (after, before)))
    counts = [[t["usage"]["input_tokens"] for t in s["turns"]] for s in desk.sessions()]
    assert counts == [[3, 7], [3, 7]]


def test_cache_writes_are_not_counted_as_fresh_input(desk):
    counts = {"input_tokens": 100, "cached_input_tokens": 60, "cache_write_input_tokens": 30}
    session = Codex().user("One").reply("A").count(100, **counts)
    desk.take(desk.write(session.name, session.rows))
    usage = desk.sessions()[0]["turns"][0]["usage"]
    assert [usage[f"{kind}_tokens"] for kind in ("input", "cache_read", "cache_write")] == [
        10,
        60,
        30,
    ]


def test_a_result_may_come_between_the_items_of_one_reply(desk):
    same = {"metadata": {"sampled_through_sequence": 3}}
    session = Codex().user("Look").call("a", "ls", **same).result("a")
    session.call("b", "pwd", **same).result("b").reply("Seen.")
    desk.take(desk.write(session.name, session.rows))
    assert desk.turns() == [["main > Look", "main ok:0 ok:0"]]


def test_a_compaction_is_no_answer_and_its_kept_prompts_are_not_new(desk):
    session = worked().reply("We built it.")
    kept = [{"role": "user", "content": "Fix the build"}]
    session.row("compacted", message="A lead.\nWe built it.", replacement_history=kept)
    desk.take(desk.write(session.name, session.user("Thanks").reply("Welcome.").rows))
    assert desk.turns()[0][2:] == ["compaction", "main > Thanks"]


def test_failures_and_rollbacks(desk):
    session = worked().user("Break").row("event_msg", type="task_complete", error={"message": "No"})
    session.row("event_msg", type="thread_rolled_back", num_turns=1).user("Mend").reply("Mended.")
    desk.take(desk.write(session.name, session.rows))
    *_, broken, mended = desk.sessions()[0]["turns"]
    assert (broken["ending"], broken["error"], broken["human_text"]) == ("error", "No", "Break")
    shared, typed = mended["request"]["input"]
    assert (shared, typed["content"][0]["text"]) == ({"from_previous": [0, 8]}, "Mend")


def test_forks_and_sub_agents_join_their_session(desk):
    session = worked()
    base = {"thread_id": session.id, "end_ordinal_exclusive": session.ordinal}
    pointing = Codex(session.ordinal, forked_from_id=session.id, history_base=base)
    pointing.user("Try again").reply("Tried.")
    copying = Codex(forked_from_id=session.id)
    copying.rows[1:] = session.rows
    copying.user("Try once more").reply("Tried again.")
    helper = Codex(source={"subagent": {"thread_spawn": {"parent_thread_id": session.id}}})
    helper.user("Count the files").reply("Three.")
    paths = [desk.write(each.name, each.rows) for each in (session, pointing, copying, helper)]
    desk.take(*reversed(paths))
    (turns,) = desk.turns()
    assert sorted(turns) == [
        *("main > Fix the build", "main > Try again", "main > Try once more"),
        *("main failed:2 benign:1", "subagent"),
    ]
    forks = [t for t in desk.sessions()[0]["turns"] if "Try" in (t["human_text"] or "")]
    assert forks[0]["continues"] == forks[1]["continues"] is not None


def test_the_earliest_files_have_bare_items(desk):
    items = [row["payload"] for row in worked().rows if row["type"] == "response_item"]
    header = {"id": "early", "timestamp": "2025-06-01T10:00:00Z", "instructions": None}
    desk.take(desk.write("rollout.jsonl", [header, {"record_type": "state"}, *items]))
    assert desk.turns() == [["main > Fix the build", "main failed:2 benign:1"]]
    assert desk.sessions()[0]["started_at"] == "2025-06-01T10:00:00Z"


def test_tools_that_were_searched_for_do_not_make_the_usual_ones_unknown(desk):
    session = Codex().user("Look").item("tool_search_call", call_id="s")
    session.item("tool_search_output", call_id="s", tools=[{"type": "function", "name": "mail"}])
    desk.take(desk.write(session.name, session.call("a", "ls").rows))
    (call,) = desk.sessions()[0]["turns"][-1]["tool_calls"]
    assert (call["command"], call["fault"]) == ("ls", None)
