"""The SDK distribution, installed alone into the virtualenv of an agent."""

import json
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from support.project import ProjectFixture
from support.services import SERVICES_BIN, skip_or_fail

import replaygate

pytestmark = pytest.mark.slow

REPOSITORY_ROOT = Path(__file__).parents[2]
AGENT_SOURCE = """
import sys

@replaygate.tool(effect="spend")
def refund(amount: float):
    return "refunded"

def reply(message):
    refund(49.99)
    return "Python %d.%d" % sys.version_info[:2]
"""
SERVICE_SOURCE = """
import agent, replaygate
print(replaygate.Recorder("../traces.jsonl").watch(agent.reply)("Refund order 42"))
"""


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def run_uv(*arguments):
    return run_command(sys.executable, "-m", "uv", *arguments, "--offline", "--no-cache")


def create_virtualenv(directory, base_python=sys.executable):
    run_command(base_python, "-m", "venv", "--without-pip", directory)
    return directory / "bin/python"


def find_python(version):
    name = f"python{version}"
    path = shutil.which(name, path=SERVICES_BIN.parent / name / "bin") or shutil.which(name)
    # A pyenv shim is on PATH even if its version is not selected.
    if path is None or subprocess.run([path, "--version"], capture_output=True).returncode:
        skip_or_fail(f"{name} is not on PATH or in .services; run .ci/services")
    return path


def read_wheel(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def source_repository(tmp_path_factory):
    """A git repository with the working tree's source, and an SDK module that no file list names."""
    repository = ProjectFixture(tmp_path_factory.mktemp("repository"))
    for name in ("replaygate", "packages"):
        shutil.copytree(REPOSITORY_ROOT / name, repository.root / name, symlinks=True)
    shutil.copy(REPOSITORY_ROOT / ".gitignore", repository.root)
    repository.write_files({"replaygate/sdk/added/__init__.py": ""}).commit_all()
    return repository


@pytest.fixture(scope="module")
def sdk_wheel(source_repository, tmp_path_factory):
    """`uv build` builds the sdist, and then the wheel from the sdist."""
    output_directory = tmp_path_factory.mktemp("dist")
    options = ["--no-build-isolation", "--python", sys.executable, "--out-dir", output_directory]
    run_uv("build", *options, source_repository.root / "packages/python-sdk")
    (wheel,) = output_directory.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def sdk_python(sdk_wheel, tmp_path_factory):
    python = create_virtualenv(tmp_path_factory.mktemp("virtualenv"))
    run_uv("pip", "install", "--python", python, sdk_wheel)
    return python


def test_the_wheel_has_exactly_the_sdk_source_and_no_dependency(source_repository, sdk_wheel):
    files = read_wheel(sdk_wheel)
    paths = [f"replaygate/{name}" for name in ("__init__.py", "errors.py", "py.typed", "sdk")]
    names = source_repository.run_git("ls-files", *paths).splitlines()
    expected = {name: (source_repository.root / name).read_bytes() for name in names}
    assert {name: content for name, content in files.items() if ".dist-info/" not in name} == expected
    assert {"replaygate/py.typed", "replaygate/sdk/added/__init__.py"} <= files.keys()
    metadata = message_from_bytes(files[f"replaygate_sdk-{replaygate.__version__}.dist-info/METADATA"])
    assert (metadata["Requires-Python"], metadata["Requires-Dist"]) == (">=3.10", None)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_sdk_installs_from_a_git_url(source_repository, tmp_path, installer):
    python = create_virtualenv(tmp_path / "virtualenv")
    (site_packages,) = tmp_path.glob("virtualenv/lib/*/site-packages")
    url = f"git+{source_repository.root.as_uri()}#subdirectory=packages/python-sdk"
    # The installer runs in this interpreter, which has hatchling, so nothing is downloaded.
    arguments = ["install", "--no-build-isolation", "--no-index", "--target", site_packages, url]
    if installer == "pip":
        run_command(sys.executable, "-m", "pip", *arguments, "--no-cache-dir")
    else:
        run_uv("pip", *arguments, "--python", sys.executable)
    code = "from replaygate import Context, Recorder, ToolError, tool, __file__; print(__file__)"
    assert run_command(python, "-I", "-c", code) == str(site_packages / "replaygate/__init__.py")


@pytest.mark.parametrize("name", ["Gate", "compare_runs"])
def test_an_export_of_the_full_distribution_says_what_to_install(sdk_python, name):
    for code in (f"from replaygate import {name}", f"import replaygate; replaygate.{name}"):
        result = subprocess.run([sdk_python, "-I", "-c", code], capture_output=True, text=True)
        assert f"replaygate.{name} is not part of replaygate-sdk" in result.stderr
        assert "install the full replaygate distribution" in result.stderr
    code = f"import replaygate; print(hasattr(replaygate, {name!r}))"
    assert run_command(sdk_python, "-I", "-c", code) == "False"


def test_a_star_import_gives_the_available_exports(sdk_python):
    code = "from replaygate import *; print(*(name for name in dir() if name[0] != '_'))"
    assert run_command(sdk_python, "-I", "-c", code) == "Context Recorder ToolError UsageError tool"


def test_mypy_reads_the_types_of_the_sdk(sdk_python, tmp_path):
    (tmp_path / "service.py").write_text("import replaygate\nreplaygate.Recorder(42)\nreplaygate.tol\n")
    command = [sys.executable, "-m", "mypy", "--python-executable", sdk_python, "-O", "json", "service.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = [(error["line"], error["code"]) for error in map(json.loads, output.splitlines())]
    assert errors == [(2, "arg-type"), (3, "attr-defined")]


@pytest.mark.service
@pytest.mark.parametrize("version", ["3.10", "3.15"])
def test_an_agent_with_only_the_sdk_is_recorded_and_gated(project, sdk_wheel, tmp_path, version):
    python = create_virtualenv(project.root / ".venv", find_python(version))
    run_uv("pip", "install", "--python", python, sdk_wheel)
    project.write_agent(AGENT_SOURCE)
    assert run_command(python, "-B", "-c", SERVICE_SOURCE, cwd=project.root) == f"Python {version}"
    project.run_ok("import", tmp_path / "traces.jsonl")
    project.run_ok("capture", "--all")
    # The recorded answer contains the Python version, so another interpreter would change the answer.
    report = project.set_baseline().run_gate()
    assert (report.verdict, report.get_case()["candidate"]["outcome"]) == ("PASS", "PASS")
    report = project.edit_file("agent.py", "49.99", "49").run_gate()
    assert (report.verdict, report.get_case()["status"]) == ("BLOCK", "regressed")
    assert "amount 49.99 → 49" in json.dumps(report, ensure_ascii=False)
