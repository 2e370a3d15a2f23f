import pytest

from tests.support.projects import Project


@pytest.fixture
def project(tmp_path, request):
    made = Project(tmp_path, **getattr(request, "param", {}))
    with made.log:
        yield made


@pytest.fixture
def repo(project):
    return project.repo
