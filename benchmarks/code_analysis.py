"""Time `replaygate code` on a 20-file diff in 100,000 lines, with a suite that takes no time.

    python benchmarks/code_analysis.py

It is a worst case: every file uses a changed name, and a new import has the whole import graph built.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODULES, FUNCTIONS, CHANGED, TARGET_S = 400, 36, 20, 10
CONTRACT = """[importlinter]
root_package = app
[importlinter:contract:1]
name = The first module stays low
type = forbidden
source_modules = app.m0
forbidden_modules = app.m399
"""


def generate_module(number: int, functions: int = FUNCTIONS) -> str:
    steps = (
        f"def step{n}(items, limit=3):\n"
        f"    kept = [item.strip() for item in items if len(item) > limit]\n"
        f"    if not kept:\n"
        f"        raise ValueError(f'nothing in {{items!r}}')\n"
        f"    return m{number // 2}.step{n}(sorted(kept, key=len), limit=limit + {n})\n"
        for n in range(functions)
    )
    return "\n\n".join([f"from app import m{number // 2}\n", *steps])


def commit_all(root: Path) -> None:
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for arguments in (["init", "-qb", "main"], ["add", "."], [*identity, "commit", "-qm", "Base"]):
        subprocess.run(["git", *arguments], cwd=root, check=True)


def run_gate(root: Path) -> dict:
    command = [sys.executable, "-m", "replaygate", "code", "--json", "-C", root]
    return json.loads(subprocess.run(command, capture_output=True).stdout)


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        (root / "app").mkdir()
        files = {f"app/m{number}.py": generate_module(number) for number in range(MODULES)}
        files |= {"app/__init__.py": "", ".importlinter": CONTRACT}
        for path, text in {**files, "replaygate.yaml": "code: {test_command: 'true'}"}.items():
            (root / path).write_text(text)
        commit_all(root)
        for number in range(CHANGED):
            text = generate_module(number).replace(
                f"step{number}(items, limit=3)", f"step{number}(items, *, most=3)"
            )
            (root / f"app/m{number}.py").write_text(f"import app.m399\n{text}")
        started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        report = run_gate(root)
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = sum(after[:2]) - sum(before[:2])
    lines = sum(text.count("\n") for text in files.values())
    violated = sum(impact["status"] == "violated" for impact in report["blast_radius"])
    print(f"{lines:,} lines, {len(report['changes'])} changed symbols, {violated} violations")
    print(f"{seconds:.1f} s ({cpu:.1f} s of CPU); the target is {TARGET_S} s")
    return seconds > TARGET_S or not violated


if __name__ == "__main__":
    sys.exit(main())
