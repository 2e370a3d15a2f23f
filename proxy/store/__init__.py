"""The log: its tables, and how it is opened, read and erased."""
