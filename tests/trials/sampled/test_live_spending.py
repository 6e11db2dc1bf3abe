"""Spending limits, provider errors and interruption."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from support.live import (
    SDK_CLIENT,
    build_yes_case,
    create_cycling_model,
    create_recorded_shop,
    create_unrecorded_shop,
    respond_with_refund,
)

from replaygate import Gate
from replaygate.sdk.retry import parse_retry_after
from replaygate.sdk.wire.server import Failure

pytestmark = pytest.mark.slow

COSTLY = {
    "reply": {"role": "assistant", "content": "yes"},
    "usage": {"input_tokens": 900, "output_tokens": 100},
}
PRICES = {"prices": {"small": {"input": 1000, "output": 1000}}}


def test_every_limit_stops_the_run_and_the_next_run_resumes(project, model):
    model.answer = lambda settings, messages: COSTLY
    create_unrecorded_shop(project)
    assert "price of small" in project.run_expecting_error(
        "run", "--baseline", project.baseline, "--live", "--max-cost", 1
    )
    project.write_files(
        {"replaygate.yaml": (project.root / "replaygate.yaml").read_text() + f"live: {PRICES}\n"}
    )
    for request_count, limit_option in (
        (1, ["--max-trials", 1]),
        (3, ["--max-tokens", 2500]),
        (4, ["--max-cost", 1.5]),
    ):
        report = project.run_gate("--live", *limit_option)
        assert (report.verdict, report["clean"], len(model.requests)) == ("INCOMPLETE", True, request_count)
        assert limit_option[0] in report["findings"][0]["message"]
    report = Gate(project.root).run(baseline=project.baseline, live=True, max_trials=50)
    trials = len(model.requests)
    assert (report.verdict, report.live.new.trials) == ("PASS", trials - 4)
    assert (report.live.total.tokens, report.live.total.cost_usd) == (1000 * trials, trials)


def test_the_estimate_comes_first_and_a_looping_agent_stays_under_the_cap(project, model):
    create_recorded_shop(project, "1", live=PRICES).write_files({"policy.md": "New."})
    error_output = project.run_cli("run", "--baseline", project.baseline, "--live", "--max-trials", 0).err
    assert "Estimate: 1 sampled case, about 16 more trials" in error_output
    assert "$" in error_output
    assert not model.requests

    model.answer = lambda settings, messages: respond_with_refund(settings, messages[:1])
    report = project.run_gate("--live", "--max-tokens", 2000)
    assert report.get_case()["skip"] == "budget ended"
    assert 1000 < report["live"]["new"]["tokens"] <= 2000


def test_judges_share_the_cap_and_one_that_cannot_be_asked_is_not_noise(project, model):
    judge = {"model": "judge", "rubric": "It is polite.", "max_tokens": 5000}
    create_unrecorded_shop(
        project, build_yes_case("a", expect={"judges": ["polite"]}), judges={"polite": judge}
    )
    report = project.run_gate("--live", "--max-tokens", 4000)
    assert (report.verdict, report.get_case()["skip"]) == ("INCOMPLETE", "judge unavailable")
    assert [request.settings["model"] for request in model.requests] == ["small"]


def test_a_rate_limited_request_is_retried_and_is_not_a_trial(project, model):
    times = []

    def serve_reply(settings, messages):
        times.append(time.monotonic())
        return Failure(429, headers={"retry-after": "0.6"}) if len(times) == 1 else "yes"

    model.answer = serve_reply
    report = create_unrecorded_shop(project, client=SDK_CLIENT).run_gate("--live", "--max-trials", 2)
    assert (
        len(times),
        report.get_case()["baseline"]["passed"],
        report.get_case()["candidate"]["passed"],
    ) == (
        3,
        1,
        1,
    )
    assert times[1] - times[0] >= 0.6


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "20"}, 0.02),
        ({"retry-after": "Thu, 01 Jan 1998 00:00:00 GMT"}, 0),
        ({"retry-after": "nan"}, None),
    ],
)
def test_retry_after_is_parsed_in_every_format(headers, seconds):
    assert parse_retry_after(headers) == seconds


def test_an_outage_is_an_unstored_skip_but_a_bad_request_is_an_agent_failure(project, model):
    model.answer = create_cycling_model("yes", Failure(503, headers={"retry-after-ms": "1"}))
    report = create_unrecorded_shop(project).run_gate("--live")
    assert (report.verdict, report["clean"], report.get_case()["skip"]) == (
        "INCOMPLETE",
        True,
        "provider unavailable",
    )

    model.answer = lambda settings, messages: Failure(401, "dummy-key-1234 is not a key")
    request_count = len(model.requests)
    report = project.run_gate("--live")
    assert (report.get_case()["skip"], len(model.requests)) == ("provider refused", request_count + 1)
    assert "dummy-key" not in str(report)

    model.answer = create_cycling_model("yes", Failure(404, "there is no such model"))
    report = project.run_gate("--live")
    assert (report.verdict, set(report.get_case()["sampling"]["candidate"]["outcomes"])) == ("BLOCK", {"F"})


def test_ctrl_c_retains_completed_trials(project, model):
    create_unrecorded_shop(project)
    reached, released = threading.Event(), threading.Event()

    def serve_reply(settings, messages):
        if len(model.requests) == 4:
            reached.set()
            released.wait(60)
        return "yes"

    model.answer = serve_reply
    command = [sys.executable, "-P", "-m", "replaygate", "run", "--live", "--baseline", project.baseline]
    popen_options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    with subprocess.Popen(command, cwd=project.root, stderr=subprocess.DEVNULL, **popen_options) as process:
        assert reached.wait(60)
        os.kill(process.pid, signal.SIGINT)
        assert process.wait(30) == 130
    released.set()
    report = project.run_gate("--live")
    assert report.verdict == "PASS"
    assert report["live"]["total"]["trials"] == report["live"]["new"]["trials"] + 3 == len(model.requests) - 1
