"""1,000 materials by 10,000 context tests on two builds, against pydantic-evals on 10,000 trivial cases.

No two tests share a resolution: each has its own provider text, and they spread over 60 environments
and two years of validity dates. Most are over the budget, so they are trimmed as well.

    python benchmarks/context_tests.py [--no-peer]
"""

import argparse
import json
import random
import shutil
import tempfile
from datetime import date, timedelta
from itertools import product
from pathlib import Path

from peers import build_pydantic_evals_command
from process_timing import REPLAYGATE, measure_process

MATERIALS, TESTS, POLICIES, REPEATS = 1_000, 10_000, 20, 3
AXES = {
    "audience": ["customer", "partner", "engineer"],
    "region": ["eu", "us", "uk", "jp", "br"],
    "plan": ["free", "team", "business", "enterprise"],
}
NOTES = [number for number in range(POLICIES, MATERIALS) if number % 10 == 0]


def generate_date(rng: random.Random, year: int, days: int) -> str:
    return str(date(year, 1, 1) + timedelta(rng.randrange(days)))


def generate_material(number: int, rng: random.Random) -> str:
    header = [f"priority: {rng.randrange(10)}"]
    if number in NOTES:
        header = ["priority: 10", "when: {audience: engineer}"]
    elif number >= POLICIES:
        axes = rng.sample(list(AXES), rng.randrange(3))
        header.append(f"when: {json.dumps({axis: rng.choice(AXES[axis]) for axis in axes})}")
        if rng.random() < 0.5:
            header += [
                f"valid_from: {generate_date(rng, 2025, 365)}",
                f"valid_until: {generate_date(rng, 2026, 365)}",
            ]
    return "\n".join(["---", *header, "---", f"Fact {number} holds. " * rng.randrange(5, 40)])


def write_project(root: Path) -> None:
    rng = random.Random(0)
    environments = {
        "-".join(values): dict(zip(AXES, values, strict=True)) for values in product(*AXES.values())
    }
    layers = [
        {"name": "policy", "files": "policy/*.md", "required": True},
        {"name": "knowledge", "files": "knowledge/*.md"},
        {"name": "account", "provider": "crm", "required": True},
    ]
    config = {
        "context": {"budget_tokens": 24_000, "layers": layers},
        "default_environment": next(iter(environments)),
        "environments": {name: {"coordinates": coordinates} for name, coordinates in environments.items()},
    }
    files = {"replaygate.yaml": json.dumps(config)}
    for number in range(MATERIALS):
        files[f"{'policy' if number < POLICIES else 'knowledge'}/m{number}.md"] = generate_material(
            number, rng
        )
    cases = []
    for number in range(TESTS):
        environment, note = rng.choice(list(environments)), f"m{rng.choice(NOTES)}"
        expect = {"require": [f"m{rng.randrange(POLICIES)}", "crm"], "forbid": [], "max_tokens": 24_000}
        expect["require" if environment.startswith("engineer") else "forbid"].append(note)
        providers = {"crm": f"Account {number}. " * rng.randrange(1, 30)}
        case = {
            "id": f"t{number}",
            "environment": environment,
            "at": generate_date(rng, 2025, 730),
            "providers": providers,
        }
        cases.append(json.dumps(case | {"expect": {"context": expect}}))
    files["cases/all.jsonl"] = "\n".join(cases)
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)


def remove_note_condition(root: Path) -> int:
    """Make one restricted note leak to every audience, and return how many tests must detect it."""
    note = root / f"knowledge/m{NOTES[0]}.md"
    note.write_text(note.read_text().replace("when: {audience: engineer}\n", ""))
    return (root / "cases/all.jsonl").read_text().count(f'"forbid": ["m{NOTES[0]}"]')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peer", action="store_true", help="do not install and time pydantic-evals")
    peer = None if parser.parse_args().no_peer else build_pydantic_evals_command(TESTS)
    replaygate_seconds, peer_seconds = [], []
    with tempfile.TemporaryDirectory() as directory:
        root, store_backup = Path(directory, "project"), Path(directory, "store")
        root.mkdir()
        write_project(root)
        baseline = measure_process([REPLAYGATE, "build"], root).output.decode().strip()
        shutil.copytree(root / ".replaygate", store_backup)
        expected = remove_note_condition(root)
        for _ in range(REPEATS):
            shutil.rmtree(root / ".replaygate")
            shutil.copytree(store_backup, root / ".replaygate")
            run = measure_process([REPLAYGATE, "run", "--json", "--baseline", baseline], root, expect=1)
            counts = json.loads(run.output)["counts"]
            assert (counts["regressed"], counts["unchanged"]) == (expected, TESTS - expected), counts
            replaygate_seconds.append(run.seconds)
            peer_seconds += [measure_process(peer).seconds] if peer else []
    print(
        f"replaygate: {min(replaygate_seconds):.2f} s, {run.peak_mb:.0f} MB; {expected} tests caught the leak"
    )
    if peer_seconds:
        print(
            f"pydantic-evals: {min(peer_seconds):.2f} s; "
            f"ratio {min(replaygate_seconds) / min(peer_seconds):.2f} (best of {REPEATS})"
        )


if __name__ == "__main__":
    main()
