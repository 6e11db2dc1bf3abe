"""The HTML report of a run in which every case regresses: its size, and the time to write and open it.

python benchmarks/html_report.py [CASES]
"""

import json
import random
import shutil
import string
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from replaygate.inputs.project import Project
from replaygate.reports.html.page import render_html
from replaygate.workflows.api import Gate


def make_project(root: Path, count: int) -> None:
    """Write a project whose cases have 60 random words each, which compress worse than real text."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(5000)]
    texts = (" ".join(rng.choices(words, k=60)) for _ in range(count))
    cases = (
        {"id": f"case-{number}", "input": text, "expect": {"output": {"equals": text}}}
        for number, text in enumerate(texts)
    )
    (root / "cases").mkdir()
    (root / "cases/all.jsonl").write_text("\n".join(map(json.dumps, cases)))
    (root / "replaygate.yaml").write_text("agent: {entrypoint: 'agent:reply'}")
    (root / "agent.py").write_text("def reply(message):\n    return message\n")


def measure_browser_load(path: Path, last_case_id: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.locator("#filters").wait_for()
        opened = time.perf_counter()
        page.get_by_label("Search the cases").fill(last_case_id)
        page.locator(".case", has_text=last_case_id).wait_for()
        print(f"opened in {opened - start:.2f} s, searched in {time.perf_counter() - opened:.2f} s")
        print(page.locator("#left-out p").all_inner_texts())


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        make_project(root, count)
        baseline = Gate(root).build()
        (root / "agent.py").write_text("def reply(message):\n    return message.replace('e', 'a')\n")
        report = Gate(root).run(baseline=baseline)
        start = time.process_time()
        size = (root / "report.html").write_bytes(render_html(report, Project.open(root)).encode())
        print(
            f"{report.regressed:,} regressed: {size / 1e6:.2f} MB, {time.process_time() - start:.2f} s of CPU"
        )
        measure_browser_load(root / "report.html", f"case-{count - 1}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
