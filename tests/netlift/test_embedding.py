"""netlift as a library, inside someone else's program."""

import subprocess
import sys

import pytest

APPLICATION = """
from sqlmodel import Field, SQLModel, create_engine
class Feedback(SQLModel, table=True):
    id: int = Field(primary_key=True)
import netlift
from proxy.store.log import Log
Log("sqlite:///netlift.db", create=True).close()
print(netlift.report().sessions, list(SQLModel.metadata.tables))
"""
CONFIG = """
upstreams.local.base_url = "http://127.0.0.1:9/v1"
[experiments.coder]
models = ["coder"]
control = "a"
arms.a = { upstream = "local", model = "a" }
"""


def run(folder, name, source):
    (folder / name).write_text(source)
    (folder / "netlift.toml").write_text(CONFIG)
    return subprocess.run(
        [sys.executable, name], cwd=folder, capture_output=True, text=True, timeout=120
    )


def test_an_application_keeps_its_own_tables(tmp_path):
    done = run(tmp_path, "app.py", APPLICATION)
    assert done.stdout == "0 ['feedback']\n", done.stderr


@pytest.mark.parametrize("name", ["analysis", "proxy"])
def test_a_script_that_hides_a_package_is_named(tmp_path, name):
    done = run(tmp_path, f"{name}.py", "import netlift\nnetlift.report()\n")
    assert done.stderr.endswith(f"{name}.py hides netlift's own `{name}` package; rename it\n")
