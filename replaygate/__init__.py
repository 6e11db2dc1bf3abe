"""A regression gate for LLM agents. Importing it needs the standard library only."""

import os
import sys
from typing import TYPE_CHECKING, Any

from replaygate.errors import UsageError
from replaygate.sdk.tools import Context, ToolError, tool

if TYPE_CHECKING:
    from replaygate.sdk.recording.recorder import Recorder
    from replaygate.workflows.api import Gate
    from replaygate.workflows.compare.report import compare_runs

__version__ = "0.1.0"
__all__ = ["Context", "Gate", "Recorder", "ToolError", "UsageError", "compare_runs", "tool"]

# The replaygate-sdk distribution contains only this file, errors.py and sdk/.
_IS_SDK_ONLY = not os.path.exists(os.path.join(os.path.dirname(__file__), "__main__.py"))
_UNAVAILABLE_EXPORTS = ("Gate", "compare_runs") if _IS_SDK_ONLY else ()


def _load_export(name: str) -> Any:
    if name in _UNAVAILABLE_EXPORTS:
        # `hasattr` needs an AttributeError, but `from replaygate import NAME` discards the message of one.
        is_import = sys._getframe(1).f_code.co_name == "_handle_fromlist"
        raise (ImportError if is_import else AttributeError)(
            f"replaygate.{name} is not part of replaygate-sdk. Uninstall replaygate-sdk and install the full "
            "replaygate distribution, which needs Python 3.14: `pip install .` in a clone of its repository"
        )
    if name == "compare_runs":
        from replaygate.workflows.compare.report import compare_runs

        return compare_runs
    if name == "Recorder":
        from replaygate.sdk.recording.recorder import Recorder

        return Recorder
    if name != "Gate":
        raise AttributeError(f"module 'replaygate' has no attribute {name!r}")
    from replaygate.workflows.api import Gate

    return Gate


# Hidden from type checkers, which would otherwise accept any attribute name.
if not TYPE_CHECKING:
    __getattr__ = _load_export
    __all__ = [name for name in __all__ if name not in _UNAVAILABLE_EXPORTS]
