"""A refusal names a lambda if the thread's stack has no named function of the project."""

import pytest

pytestmark = pytest.mark.slow


def test_a_refusal_from_a_lambda_in_a_timer_names_its_module_and_line(project, tmp_path_factory, level):
    output_path = tmp_path_factory.mktemp("outside") / "ledger.txt"
    source = f"""
    import threading
    def reply(message):
        threading.Timer(0, lambda: open({str(output_path)!r}, "w")).start()
        return "ok"
    """
    report = project.write_agent(source, {"id": "c", "input": "x", "expect": {"no_error": True}}).run_gate()
    line_number = (project.root / "agent.py").read_text().partition("lambda:")[0].count("\n") + 1
    reason = report.get_case()["reason"]
    assert f"agent:<lambda> (line {line_number}) tried to write" in reason
    assert "Move that code into a function of its own" in reason
    assert not output_path.exists()
