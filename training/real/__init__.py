"""Real messages to coding agents, read from the public repositories that hold them.

The project keeps only pointers, hashes and labels. `python -m training.real` joins
them with the text in clones of the repositories that they name.
"""
