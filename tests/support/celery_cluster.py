"""Real Celery workers on Redis, PostgreSQL and S3, started with the commands of infra/compose.yaml."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import dagster as dg
import psutil
import yaml

from support.dagster_deployment import wait_until
from support.services import find_free_port

INFRA = Path(__file__).parents[2] / "infra"


def read_compose_command(service):
    program, *arguments = shlex.split(
        yaml.safe_load((INFRA / "compose.yaml").read_text())["services"][service]["command"]
    )
    return [str(Path(sys.executable).with_name(program)), *arguments]


def kill_process_tree(process):
    """Kill `process` and its descendants with no chance to clean up, as when a machine is lost."""
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class CeleryCluster(ExitStack):
    def __init__(self, project, temporary_directory, redis_url, postgres_url, shards):
        super().__init__()
        self.project, self.temporary_directory = project, temporary_directory
        self.variables = {
            "REPLAYGATE_BROKER_URL": redis_url,
            "REPLAYGATE_POSTGRES_URL": postgres_url,
            "REPLAYGATE_SHARDS": str(shards),
            "REPLAYGATE_LEASE_S": "5",
        }
        self.launcher = self._create_machine("launcher")
        self.instance = self._open_instance()

    def _create_machine(self, name):
        """Return `Popen` arguments with separate directories, and no project file but replaygate.yaml."""
        root = self.temporary_directory / name
        for subdirectory in ("project", "dagster", "tmp"):
            (root / subdirectory).mkdir(parents=True)
        shutil.copy(self.project / "replaygate.yaml", root / "project")
        shutil.copy(INFRA / "dagster.yaml", root / "dagster")
        subdirectories = {"REPLAYGATE_PROJECT": "project", "DAGSTER_HOME": "dagster", "TMPDIR": "tmp"}
        return {
            "cwd": root,
            "env": os.environ | self.variables | {k: str(root / v) for k, v in subdirectories.items()},
        }

    def _start_process(self, command, machine):
        with (machine["cwd"] / "log").open("ab") as log:
            process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **machine)
        self.callback(kill_process_tree, process)
        return process

    def add_workers(self, *names):
        machines = {name: self._create_machine(name) for name in names}
        workers = {
            name: self._start_process(
                [*read_compose_command("worker"), "--hostname", f"{name}@test"], machine
            )
            for name, machine in machines.items()
        }

        def are_ready():
            logs = [(machine["cwd"] / "log").read_text() for machine in machines.values()]
            assert all(worker.poll() is None for worker in workers.values()), logs
            return all(" ready." in log for log in logs)

        wait_until("the workers", are_ready)
        return workers

    def _open_instance(self):
        self.enter_context(mock.patch.dict(os.environ, self.variables))
        return self.enter_context(dg.DagsterInstance.from_config(self.launcher["env"]["DAGSTER_HOME"]))

    def start_services(self):
        """Start the code server, webserver and daemon as in the compose file, with other addresses."""
        ports = {"4000": str(find_free_port()), "3000": str(find_free_port())}
        workspace = (INFRA / "workspace.yaml").read_text().replace("host: code", "host: 127.0.0.1")
        (self.launcher["cwd"] / "workspace.yaml").write_text(workspace.replace("4000", ports["4000"]))
        substitutions = ports | {"0.0.0.0": "127.0.0.1"}
        for service in ("code", "webserver", "daemon"):
            self._start_process(
                [substitutions.get(word, word) for word in read_compose_command(service)], self.launcher
            )
        return f"http://127.0.0.1:{ports['3000']}"

    def start_gate(self, build, **config):
        self.instance.add_dynamic_partitions("builds", [build])
        settings = self.launcher["cwd"] / "run.yaml"
        settings.write_text(yaml.safe_dump({"ops": {"eval_corpus": {"config": config}}}))
        command = [sys.executable, "-P", "-m", "dagster", "job", "execute", "-j", "gate", "-c", settings]
        command += ["-m", "replaygate.pipelines.definitions", "--tags", f'{{"dagster/partition": "{build}"}}']
        return self._start_process(command, self.launcher)

    def read_log(self):
        return (self.launcher["cwd"] / "log").read_text()[-4000:]
