"""The same edit, in the words of every client."""

import json

import pytest

from analysis.signals.file_changes import call_changes
from proxy.protocols.turn import ToolCall
from tests.support.projects import call, code
from tests.support.upstream import bash

OLD, NEW = code("old", 2), code("new", 3)


def marked(sign, text):
    return "".join(sign + line for line in text.splitlines(keepends=True))


HUNK = f"@@\n{marked('-', OLD)}{marked('+', NEW)}"
PATCH = f"*** Begin Patch\n*** Update File: src/a.py\n{HUNK}*** End Patch"
DIFF = f"--- a/src/a.py\n+++ b/src/a.py\n{HUNK}"
BLOCK = f"<<<<<<< SEARCH\n{OLD}=======\n{NEW}>>>>>>> REPLACE\n"
CLINE = f"------- SEARCH\n{OLD}=======\n{NEW}+++++++ REPLACE\n"
ROO = BLOCK.replace("SEARCH\n", "SEARCH\n:start_line:1\n-------\n")
PATH = "<path>src/a.py</path>"
FOLLOWED = {
    "claude": call("Edit", file_path="/home/ann/shop/src/a.py", old_string=OLD, new_string=NEW),
    "multi": call(
        "MultiEdit", file_path="src/a.py", edits=[{"old_string": OLD, "new_string": NEW}]
    ),
    "windows": call("Write", file_path=r"C:\Users\ann\shop\src\a.py", content=NEW),
    "opencode": call("edit", filePath="src/a.py", oldString=OLD, newString=NEW),
    "opencode patch": call("apply_patch", patchText=PATCH),
    "pi": call("edit", path="src/a.py", edits=[{"oldText": OLD, "newText": NEW}]),
    "qwen": call("write_file", file_path="src/a.py", content=NEW),
    "editor": call("str_replace_editor", command="create", path="src/a.py", file_text=NEW),
    "codex": call("apply_patch", input=PATCH),
    "codex argv": call("shell", command=["apply_patch", PATCH]),
    "codex shell": call("exec_command", cmd=f"apply_patch <<'EOF'\n{PATCH}\nEOF"),
    "cat": bash(f"rm src/a.py; cd src && cat > a.py <<'EOF'\n{NEW}EOF"),
    "cat, then a failure": (bash(f"cat <<EOF > 'src/a.py'\n{NEW}EOF\nmake"), '{"exit_code": 2}'),
    "tee and move": bash(f"tee /tmp/b.py >/dev/null <<EOF\n{NEW}EOF\nmv /tmp/b.py src/a.py"),
    "tee": bash(f"cat <<EOF | sudo tee -a src/a.py\n{NEW}EOF"),
    "printf": bash(f"cd src && printf {json.dumps(NEW)} >> a.py"),
    "git apply": bash(f"git apply <<'EOF'\n{DIFF}EOF"),
    "aider": f"src/a.py\n```python\n{BLOCK}```",
    "aider fenced": f"```python\nsrc/a.py\n{BLOCK}```",
    "aider udiff": f"```diff\n{DIFF}```\n- and that is all that there is to it",
    "aider whole": f"Here:\n\nsrc/a.py\n```python\n{NEW}```\n",
    "cline": f"<replace_in_file>\n{PATH}\n<diff>\n{CLINE}</diff>\n</replace_in_file>",
    "cline whole": f"<write_to_file>\n{PATH}\n<content>\n{NEW}</content>\n</write_to_file>",
    "cline native": call("replace_in_file", path="src/a.py", diff=CLINE),
    "roo": f"<apply_diff>\n{PATH}\n<diff>\n{ROO}</diff>\n</apply_diff>",
    "roo files": (
        f"<apply_diff>\n<args><file>{PATH}<diff><content><![CDATA[\n{ROO}]]></content></diff>"
        "</file></args></apply_diff>"
    ),
    "roo insert": f"<insert_content>{PATH}<content>\n{NEW}</content></insert_content>",
}


@pytest.mark.parametrize("form", FOLLOWED)
def test_an_edit_is_followed(project, repo, form):
    repo.commit(-1, {"src/a.py": OLD})
    session = project.session(0, FOLLOWED[form], client="aider" if "aider" in form else None)
    repo.commit(0.1, {"src/a.py": NEW})
    project.read()
    assert project.counts(session) == (3, 3, 3)
    assert project.work(session).unfollowed_edits == 0


def test_a_patch_is_read_from_a_freeform_call_and_from_a_script():
    script = f"const p = {json.dumps(PATCH)};\nawait tools.apply_patch(p);"
    for name, text in (("apply_patch", PATCH), ("exec", script)):
        (change,) = call_changes(ToolCall("1", name, text, freeform=True))
        assert (change.path, change.removed, change.added) == ("src/a.py", OLD[:-1], NEW[:-1])


def test_edits_that_cannot_be_followed_are_counted(project):
    unfollowed = [
        bash("sed -i '' 's/a/b/' a.py"),
        bash("perl -pi -e 's/a/b/' a.py"),
        bash("python - <<'EOF'\nfrom pathlib import Path\nPath('a.py').write_text(x)\nEOF"),
        bash("git apply fix.patch"),
        call("NotebookEdit", notebook_path="a.ipynb", new_source="x"),
    ]
    no_edits = [
        bash("sed -n 1,5p a.py; pytest 2>&1 | tee out.txt"),
        bash("git commit -m \"$(cat <<'EOF'\nMend the cart\nEOF\n)\" 2>&1"),
        call("TodoWrite", todos=[]),
    ]
    session = project.session(0, *unfollowed, *no_edits, FOLLOWED["claude"])
    project.read()
    assert (project.work(session).edits, project.work(session).unfollowed_edits) == (6, 5)
