"""What the simulated users ask for and say. None of it is in the classifier's training corpus."""

from typing import NamedTuple


class Task(NamedTuple):
    prompt: str
    command: str | None = None  # the one that does the job


class Category(NamedTuple):
    share: float
    ease: float  # added to a model's chance of a right answer
    tasks: tuple[Task, ...]
    codes: bool = False  # its commands are checks, and its results can be committed


CODING = (
    Task("The checkout test fails since the rounding change. Find the bug.", "pytest tests/cart"),
    Task("Add pagination to the /shipments endpoint, with unit tests.", "pytest tests/api"),
    Task("Split parser.rs into a lexer module and a grammar module.", "cargo test"),
    Task("Migrate the booking form from class components to React hooks.", "npm test"),
    Task("Our Go worker leaks goroutines on shutdown. Track it down and fix it.", "go test ./..."),
    Task("rename the fetch_rates function to load_rates across the repo", "ruff check ."),
    Task("Make the Docker build cache the pip install layer.", "docker build ."),
    Task(
        "Replace the polling loop in the sync service with a message queue. Keep the public API, "
        "make retries idempotent, migrate the stored jobs, and add integration tests.",
        "make integration",
    ),
)
WORK = (
    Task("Summarise the board minutes as five bullets for the newsletter.", "pandoc minutes.odt"),
    Task("Draft an email to our supplier about the late March delivery.", "csvlook orders.csv"),
    Task("Total last quarter's travel expenses by department.", "csvstat expenses.csv"),
    Task("Turn my interview notes into a one-page hiring recommendation.", "pandoc notes.odt"),
    Task(
        "Compare the three vendor proposals on price, risk and support, and write a memo for the "
        "finance director with a recommendation.",
        "pdftotext proposals.pdf -",
    ),
)
CHAT = (
    Task("Why do leaves change colour in autumn?"),
    Task("What could I cook tonight with lentils and half a cabbage?"),
    Task("Suggest a rainy weekend plan in Lisbon with two small children."),
    Task("How does a heat pump work when it is freezing outside?"),
    Task("Recommend a novel for someone who loves sea stories."),
    Task("Any tips for falling asleep on a long flight?"),
    Task("Why were the Vikings able to sail as far as Newfoundland?"),
    Task("What is a good first houseplant for a dark flat?"),
)
CATEGORIES = (
    Category(0.55, -0.05, CODING, codes=True),
    Category(0.3, 0.02, WORK),
    Category(0.15, 0.1, CHAT),
)

CONFIRMATIONS = (
    "yep, it works now on my side",
    "Good, that is the right result.",
    "I went through it and it is all correct.",
    "looks good to me, all the numbers match",
    "That solved it for me.",
    "Confirmed, this version is right.",
    "sí, ya lo he probado y funciona",
    "Habe es geprüft, so stimmt es.",
)
PRAISE = (  # each also confirms
    "It works, and this is superb work. Thank you!",
    "wow, works perfectly, really impressive job",
    "All correct. Brilliant, better than I hoped!",
    "Excellent work, it does exactly what I wanted!",
    "ça marche, excellent travail, bravo !",
)
COMMIT_REQUESTS = (
    "commit this to the cart branch",
    "Commit it and push to staging.",
    "please open a pull request for this change",
)
INTERRUPTIONS = (
    "Stop, don't delete that scratch folder.",
    "no, leave those files where they are",
)
COMPLAINTS = (
    "I checked and the result is wrong.",
    "this is broken, nothing comes out right",
    "Half of what I asked for is missing.",
    "Tried it and it fails on the very first example.",
    "the output is a mess, I can't even read it",
    "那个结果还是不对，根本用不了",
)
CORRECTIONS = (
    "No, undo that last part and keep my original wording.",
    "Please put the first section back the way it was.",
    "Rather than what you did, use the shorter form.",
    "Revert that change and touch only the part I named.",
    "no, redo it with the older names instead",
    "Não, desfaz isso e mantém a ordem original.",
)
