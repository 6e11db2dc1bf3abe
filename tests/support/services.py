"""Real servers for tests, on loopback ports with throwaway credentials. `.ci/services` installs them."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import urllib3

SERVICES_BIN = Path(__file__).parents[2] / ".services" / "bin"
BUCKET = "replaygate-tests"


@dataclass(frozen=True)
class S3Location:
    location: str
    env: dict
    """The AWS_* variables needed to connect to it."""


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("REPLAYGATE_REQUIRE_SERVICES") else pytest.skip)(reason)


def find_program(name):
    path = shutil.which(name, path=SERVICES_BIN) or shutil.which(name)
    return path or skip_or_fail(f"{name} is not on PATH or in .services/bin; run .ci/services")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_server(command, directory, is_ready, *, stop_signal=signal.SIGKILL, **options):
    """Run a server until the block exits. A connection error from `is_ready` means not ready."""
    log = directory / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + 60
        while True:
            with suppress(OSError, urllib3.exceptions.HTTPError):
                if is_ready():
                    break
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield
    finally:
        server.send_signal(stop_signal)
        server.wait()


@contextmanager
def run_minio(directory):
    """Run a MinIO server with the bucket BUCKET, and yield its AWS_* variables."""
    from minio import Minio

    program = find_program("minio")
    address, user, password = f"127.0.0.1:{find_free_port()}", secrets.token_hex(8), secrets.token_hex(16)
    settings = {
        "HOME": str(directory),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }

    def is_ready():
        return urllib3.request("GET", f"http://{address}/minio/health/cluster", retries=False).status == 200

    with run_server(
        [program, "server", "--quiet", "--address", address, "data"], directory, is_ready, env=settings
    ):
        Minio(address, access_key=user, secret_key=password, secure=False).make_bucket(BUCKET)
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_REGION": "us-east-1",
        }


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with run_minio(tmp_path_factory.mktemp("minio")) as variables:
        yield variables


@pytest.fixture
def s3(minio_server, monkeypatch):
    """An empty s3:// location. Its variables replace all AWS_* ones, for this process and its children."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in minio_server.items():
        monkeypatch.setenv(name, value)
    return S3Location(f"s3://{BUCKET}/{secrets.token_hex(6)}", dict(minio_server))


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    program, port, password = find_program("redis-server"), find_free_port(), secrets.token_hex(16)
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--requirepass", password, "--save", ""]

    def is_ready():
        with socket.create_connection(("127.0.0.1", port), timeout=5) as connection:
            connection.sendall(f"AUTH {password}\r\n".encode())
            return connection.recv(64).startswith(b"+OK")

    with run_server(command, tmp_path_factory.mktemp("redis"), is_ready):
        yield f"redis://:{password}@127.0.0.1:{port}/0"


@pytest.fixture(scope="session")
def postgres_url():
    """An empty database, in the scheme that dagster-postgres needs."""
    bin_directory = Path(find_program("initdb")).resolve().parent
    port, password = str(find_free_port()), secrets.token_hex(16)
    # PostgreSQL refuses to run as root, and other users cannot access pytest's temporary directories.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="replaygate-postgres-") as name:
        directory = Path(name)
        (directory / "password").write_text(password)
        for path in (directory, directory / "password") if owner else ():
            shutil.chown(path, **owner)
        initdb_command = [
            bin_directory / "initdb",
            "-D",
            "data",
            "-U",
            "replaygate",
            "--pwfile",
            "password",
            "--no-sync",
        ]
        initdb_command += ["--auth", "scram-sha-256", "--encoding", "UTF8", "--no-locale"]
        try:
            subprocess.run(initdb_command, cwd=directory, check=True, **owner)
        except PermissionError:
            skip_or_fail(
                f"the user nobody cannot run {initdb_command[0]}; make its parent directories searchable"
            )
        command = [bin_directory / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]

        def is_ready():
            return subprocess.call([bin_directory / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]) == 0

        # On SIGQUIT it ends its own children too.
        with run_server(command, directory, is_ready, stop_signal=signal.SIGQUIT, **owner):
            yield f"postgresql+psycopg2://replaygate:{password}@127.0.0.1:{port}/postgres"
