"""Whether a session's work was kept: its edits, matched by content against a clone's commits.

`following` turns a session into the hashes of the lines that it wrote, `matching` finds those in
a commit, `counting` and `coverage` say what that means for the session, and `linking` runs them
over whatever is new.
"""
