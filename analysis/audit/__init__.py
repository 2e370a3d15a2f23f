"""A person's labels for a random sample of sessions, and how well the classifier matches them."""
