"""The `replaygate` command. Each public module in `commands/` is one command, loaded on demand."""

import gc
import importlib
import sys
from pathlib import Path

import click

from replaygate import __version__
from replaygate.cli.options import EXIT_USAGE, print_result
from replaygate.errors import UsageError

EXIT_INTERRUPTED = 130


class LazyCommandGroup(click.Group):
    """Loads the command `try-rule` as `command` from the module `commands/try_rule_command.py`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = Path(__file__).with_name("commands").glob("*_command.py")
        return sorted(path.stem.removesuffix("_command").replace("_", "-") for path in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"replaygate.cli.commands.{cmd_name.replace('-', '_')}_command")
        command: click.Command = module.command
        return command


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cli() -> None:
    """A regression gate for LLM agents: what broke, and which change did it.

    Exit codes: 0 PASS or WARN, 1 BLOCK, 2 bad usage or set-up, 3 INCOMPLETE.
    """


def main() -> None:
    # Runs allocate many small records and few cycles; with the default threshold, GC takes 10% of a run.
    gc.set_threshold(200_000)
    try:
        sys.exit(cli.main(prog_name="replaygate", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        _exit_with_error(error.format_message(), is_printed=True)
    except (UsageError, OSError) as error:
        _exit_with_error(str(error))
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)
    except Exception as error:
        # Python would exit with 1, which means BLOCK.
        sys.excepthook(type(error), error, error.__traceback__)
        _exit_with_error(f"replaygate failed: {error!r}")
    finally:
        gc.freeze()  # skips the final garbage collection at interpreter exit


def _exit_with_error(message: str, *, is_printed: bool = False) -> None:
    from replaygate.model.text import escape_unprintable
    from replaygate.sdk.message_redaction import redact_for_message

    message = redact_for_message(message)
    if not is_printed:
        click.echo(f"error: {escape_unprintable(message)}", err=True)
    if "--json" in sys.argv:
        print_result(True, {"error": message}, "")
    sys.exit(EXIT_USAGE)
