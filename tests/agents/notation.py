"""A logged turn in one line, as recordings/expected.toml writes it."""


def summary(turn):
    results = [
        result["outcome"] + ("" if result["exit_code"] is None else f":{result['exit_code']}")
        for result in turn["tool_results"]
    ]
    typed = [">", turn["human_text"]] if turn["human_text"] else []
    return " ".join([turn["kind"], *results, *typed])
