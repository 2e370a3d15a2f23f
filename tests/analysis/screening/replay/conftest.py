from tests.support.transcripts import classifier, desk  # noqa: F401
