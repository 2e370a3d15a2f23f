from tests.support.transcripts import classifier  # noqa: F401
