"""Cached and preloaded work carries no state from one use to the next."""

import subprocess
import sys

from replaygate.inputs.documents.yaml_text import parse_yaml

FORKING = """
import os, sys
from replaygate.sdk.preload import ModulePreloader

preloader = ModulePreloader()
preloader.preload_modules()
if os.fork() == 0:
    import colorsys, replaygate.sdk.wire.embeddings
    preloader.record_imports()
    os._exit(0)
os.wait()
preloader.preload_modules()
print("replaygate.sdk.wire.embeddings" in sys.modules, "colorsys" in sys.modules)
"""


def test_only_the_sdks_modules_are_loaded_ahead_of_the_next_fork():
    assert subprocess.check_output([sys.executable, "-c", FORKING]).split() == [b"True", b"False"]


def test_a_text_that_is_parsed_again_gives_a_value_of_its_own():
    parse_yaml("tools: [look_up]")[0]["tools"].clear()
    assert parse_yaml("tools: [look_up]") == [{"tools": ["look_up"]}]
