"""A logged turn in one line, as recordings/expected.toml writes it."""


def summary(turn):
    results = [
        result["outcome"] + ("" if result["exit_code"] is None else f":{result['exit_code']}")
        for result in turn["tool_results"]
    ]
    typed = [">", turn["human_text"]] if turn["human_text"] else []
    return " ".join([turn["kind"], *results, *typed])


def story(turn):
    """The same, with each intervention after a "!"."""
    marks = [
        f"!{item['kind']}"
        + "".join(f":{detail}" for detail in (item["reason"], item["model"]) if detail)
        + " by rule" * (item["by"] == "rule")
        for item in turn["interventions"]
    ]
    head, arrow, typed = summary(turn).partition(" > ")
    return " ".join([head, *marks]) + arrow + typed
