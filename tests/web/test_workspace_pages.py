"""The workspace in a browser."""

import pytest
import yaml
from playwright.sync_api import expect
from support.pages import HOSTILE, build_conversation, create_shop_project, is_within_viewport

pytestmark = pytest.mark.slow

STEPS = ["The incident", "The expectation", "Reproduce", "Choose a run", "Compare", "Evidence", "Status"]


def submit_form(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def read_contract(project, name):
    return yaml.safe_load((project.root / f"cases/{name}.yaml").read_text())["expect"]


def test_from_a_failing_trace_to_a_guard_to_a_verified_fix(airline, serve, page):
    page.goto(f"{serve(airline).base_url}/traces")
    page.get_by_role("searchbox").fill("metadata.reward=0 and id~task-39")
    submit_form(page, "Search")
    page.get_by_role("link", name="task-39-trial-2").click()

    page.get_by_label("Guard's id").fill("no-cancel")
    page.get_by_label("Must never call").fill("send_certificate")
    submit_form(page, "Make the guard")
    expect(page.get_by_role("alert")).to_contain_text("passes this contract")
    page.get_by_label("Must never call").fill("cancel_reservation")
    submit_form(page, "Make the guard")
    assert page.locator("h2").all_inner_texts() == STEPS
    assert read_contract(airline, "no-cancel") == {"tools": {"forbidden": ["cancel_reservation"]}}
    expect(page.locator("#incident")).to_contain_text("the forbidden tool cancel_reservation was called")
    expect(page.locator("#reproduce")).to_contain_text("all recorded")

    command = page.locator("#reproduce .command code").inner_text().split()
    assert airline.run_cli(*command[1:]).code == 1
    page.reload()
    with page.expect_navigation():
        page.get_by_role("button", name="Grade gate:").click()
    expect(page.locator("#evidence")).to_contain_text("FAIL This run verifies no fix")

    page.get_by_label("Or a trace id").fill("task-39-trial-2")
    submit_form(page, "Grade this trace")
    expect(page.get_by_role("alert")).to_contain_text("can never verify it")
    submit_form(page, "Grade task-39-trial-0")
    expect(page.locator("#compare").get_by_text("First divergence")).to_have_count(1)
    expect(page.locator("#evidence")).to_contain_text("PASS This run verifies a fix")
    expect(page.locator("#status")).to_contain_text("By task-39-trial-0, against version 1")
    expect(page.locator("#gradings tbody tr")).to_have_count(2)
    assert airline.run_ok("case", "show", "no-cancel", "--json").json["verification"] == "current"
    page.set_viewport_size({"width": 360, "height": 800})
    assert is_within_viewport(page)

    page.locator("#status").get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("BLOCK")
    expect(page.locator("#guards")).to_contain_text("task-39-trial-2")
    page.get_by_role("link", name="Open the case's page").click()
    expect(page.locator("h1")).to_have_text("no-cancel")


def test_saving_makes_a_version_and_never_overwrites_a_newer_file(project, serve, page):
    page.goto(f"{serve(create_shop_project(project)).base_url}/cases/limit")
    submit_form(page, "Grade good")
    page.get_by_text("Argument rules").click()
    page.get_by_role("group", name="Rule 1").get_by_label("At most").fill("1000")
    submit_form(page, "Save a new version")
    expect(page.get_by_role("status")).to_contain_text("version 2. It is a draft")
    expect(page.locator("#status")).to_contain_text("out of date")

    project.edit_file("cases/limit.yaml", "1000", "60")
    page.get_by_label("Must call").fill("refund")
    submit_form(page, "Save a new version")
    expect(page.get_by_role("alert")).to_contain_text("has changed since it was read")
    expect(page.get_by_label("Must call")).to_have_value("refund")
    assert read_contract(project, "limit") == {
        "tools": {"args": [{"tool": "refund", "path": "$.amount", "max": 60}]}
    }
    submit_form(page, "Confirm the case")
    expect(page.locator("#status")).to_contain_text("Yes, and a failure blocks")


def test_a_cluster_becomes_a_guard(project, serve, page):
    failing = [build_conversation(f"t{n}", f"Refund {n}", result=f"Error: no order {n}") for n in range(3)]
    page.goto(f"{serve(create_shop_project(project, *failing)).base_url}/clusters")
    page.get_by_role("link", name="3 traces").click()
    submit_form(page, "Make the guard")
    expect(page.locator("#incident")).to_contain_text("refund failed")
    assert (project.root / "cases/guard-t0.yaml").exists()


def test_two_builds_and_a_suite_are_compared(project, serve, page):
    case = {"id": "one", "input": "hi", "expect": {"output": {"contains": ["hi"]}}}
    old = project.write_agent("def reply(message):\n    return message\n", case).create_build()
    new = project.edit_file("agent.py", "return message", "return 'bye'").create_build()
    project.write_files({"extra.yaml": case | {"id": "two", "input": "oh hi"}})
    page.goto(f"{serve(project).base_url}/builds")
    page.get_by_label("Baseline").select_option(old)
    page.get_by_label("Candidate").select_option(new)
    page.get_by_label("Suite").fill("../extra.yaml")
    submit_form(page, "Compare")
    expect(page.get_by_role("alert")).to_contain_text("outside the project")
    page.get_by_label("Suite").fill("extra.yaml")
    submit_form(page, "Compare")
    expect(page.locator(".case .name b")).to_have_text(["one", "two"])
    page.get_by_role("link", name="Reports").click()
    expect(page.locator("tbody")).to_contain_text("2 regressed")


def test_hostile_text_stays_text_on_every_page_and_fits_a_phone(project, serve, page):
    name = "a/b?c#d <img src=x>"
    create_shop_project(
        project, build_conversation(name, HOSTILE, result=f"Error: {HOSTILE}", answer=HOSTILE)
    )
    url = serve(project).base_url
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(f"{url}/traces")
    page.get_by_role("link", name=name).click()
    expect(page.locator(".said")).to_contain_text("<img src=x onerror=")
    page.get_by_label("Guard's id").fill(name)
    submit_form(page, "Make the guard")
    expect(page.locator("h1")).to_have_text(name)
    for address in (
        page.url,
        *(f"{url}/{section}" for section in ("traces", "clusters", "cases", "builds", "reports")),
    ):
        assert page.goto(address).ok
        assert page.locator("img").count() == 0 and is_within_viewport(page), address
