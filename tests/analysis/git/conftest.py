import pytest

from tests.support.projects import Project


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    with made.log:
        yield made


@pytest.fixture
def repo(project):
    return project.repo
