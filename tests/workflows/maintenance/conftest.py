import shutil

import pytest
from support.fault_scenario import FaultScenario, billed_requests  # noqa: F401 - a fixture
from support.project import ProjectFixture
from support.sample_project import write_project


@pytest.fixture(scope="module")
def scenario(tmp_path_factory, billed_requests):  # noqa: F811
    return FaultScenario(ProjectFixture(tmp_path_factory.mktemp("scenario") / "project"), billed_requests)


@pytest.fixture(scope="session")
def _populated_original(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("populated") / "project")


@pytest.fixture
def populated_project(_populated_original, tmp_path):
    """A project whose store, in `store/`, contains every kind of key."""
    return ProjectFixture(
        shutil.copytree(_populated_original.root.parent, tmp_path / "populated") / "project"
    )
