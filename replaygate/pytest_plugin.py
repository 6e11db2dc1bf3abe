"""`pytest --replaygate` shows each case as a test. Without the option it only adds its options."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("replaygate")
    group.addoption("--replaygate", action="store_true", help="Run the gate, with each case as a test.")
    group.addoption("--replaygate-project", metavar="DIR", help="Default: pytest's root directory.")
    group.addoption("--replaygate-baseline", metavar="REF", help="As `replaygate run --baseline`.")
    group.addoption("--replaygate-env", metavar="NAME", help="As `replaygate run --env`.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    # The source-change gate runs the project's pytest, which must not start the gate again.
    if config.getoption("replaygate") and not config.pluginmanager.has_plugin("replaygate_pytest"):
        from replaygate.cli.pytest_items import collect_gate_items

        items.extend(collect_gate_items(session))
