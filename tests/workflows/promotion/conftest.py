import shutil
from pathlib import Path

import pytest


@pytest.fixture
def repository():
    return Path(__file__).parents[3]


@pytest.fixture
def support_project(project, repository):
    """Copy the example project, in which only production requires an approval and a signature."""
    shutil.copytree(repository / "examples/support-context/project", project.root, dirs_exist_ok=True)
    return project


@pytest.fixture
def introduce_leak(support_project):
    return lambda: support_project.edit_file(
        "knowledge/engineering-notes.md", "engineer", "[engineer, customer]"
    )
