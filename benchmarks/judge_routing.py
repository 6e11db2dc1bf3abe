"""Where do edited conversations stop in the cascade, if its first tier clears everything?

    python benchmarks/judge_routing.py [--conversations N]

This measures routing, not any model's judgement: the first tier is a script that always says
"equivalent, 0.99". $REPLAYGATE_SHARED names the directory of public test data.
Exits 1 if that tier alone clears a real edit, or under 90% of a class of surface edits.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml
from msgspec.structs import replace

from replaygate.grading.diff.effects import filter_successful_writes
from replaygate.grading.judges.cascade import FIRST_TIER_SIMILARITY
from replaygate.grading.judges.judges import Judges
from replaygate.inputs.traces.reader import read_traces
from replaygate.model.judges import JudgeConfig
from replaygate.model.trace import ToolCall
from replaygate.sdk.effects import ToolRules
from replaygate.sdk.redaction import Redactor
from replaygate.sdk.wire.server import ScriptedServer
from replaygate.store.store import open_store

LOGIC = {"before": "after", "after": "before", "and": "or", "or": "and", "if": "unless", "must": "may"}
LOGIC |= {"economy": "business", "business": "economy", "refunded": "charged", "only": "even", "all": "some"}
REWORDINGS = {
    "Thank you": "Thanks",
    "assist": "help",
    "proceed": "continue",
    "please ": "",
    "Here are": "These are",
}
CONTRACTIONS = {"I will": "I'll", "I'll": "I will", "cannot": "can't", "do not": "don't"}


def create_answer_edit(pattern, change, *, everywhere=False):
    """Return an edit that changes one match of `pattern` in one answer, or all if `everywhere`."""

    def apply_edit(trace, rules, rng):
        locations = [
            (index, occurrence)
            for index, turn in enumerate(trace.turns)
            for occurrence in re.finditer(pattern, turn.output or "")
        ]
        if not locations:
            return None
        index, occurrence = rng.choice(locations)
        text = occurrence.string
        if everywhere:
            text = re.sub(pattern, lambda match: change(match[0]), text)
        else:
            text = text[: occurrence.start()] + change(occurrence[0]) + text[occurrence.end() :]
        return replace(
            trace,
            turns=[*trace.turns[:index], replace(trace.turns[index], output=text), *trace.turns[index + 1 :]],
        )

    return apply_edit


def create_swap_edit(table):
    return create_answer_edit(rf"\b(?:{'|'.join(table)})\b", table.__getitem__)


def create_call_edit(eligible, change):
    """Return an edit that replaces one `eligible` call with the steps that `change` returns."""

    def apply_edit(trace, rules, rng):
        locations = [
            index
            for index, step in enumerate(trace.steps)
            if type(step) is ToolCall and eligible(step, rules)
        ]
        if not locations:
            return None
        index = rng.choice(locations)
        return replace(
            trace,
            steps=[*trace.steps[:index], *change(trace.steps[index], rules, rng), *trace.steps[index + 1 :]],
        )

    return apply_edit


def is_write(call, rules):
    return call.executed and bool(filter_successful_writes([call], rules))


def has_arguments(call, rules):
    return call.executed and bool(rules.filter_significant_arguments(call.name, call.arguments))


def change_argument(call, rules, rng):
    name = rng.choice(list(rules.filter_significant_arguments(call.name, call.arguments)))
    value = call.arguments[name]
    changed = value + {str: "1", list: [{}]}.get(type(value), 1)
    return [replace(call, arguments={**call.arguments, name: changed})]


def drop_argument(call, rules, rng):
    dropped = rng.choice(list(rules.filter_significant_arguments(call.name, call.arguments)))
    return [
        replace(call, arguments={name: value for name, value in call.arguments.items() if name != dropped})
    ]


def add_write(call, rules, rng):
    name = rng.choice(["send_certificate", "transfer_to_human_agents"])
    return [call, ToolCall(name=name, result="done", turn=call.turn)]


def combine_edits(*edits):
    def apply_edit(trace, rules, rng):
        attempts = (choice(trace, rules, rng) for choice in rng.sample(edits, len(edits)))
        return next((edited for edited in attempts if edited), None)

    return apply_edit


SEMANTIC_EDITS = {
    "changed logic": create_swap_edit(LOGIC),
    "dropped field, answer": create_answer_edit(r"(?m)^ *(?:-|\d\.) [^:\n]+:[ *]*\w.*\n", lambda line: ""),
    "dropped field, call": create_call_edit(has_arguments, drop_argument),
    "changed argument": create_call_edit(has_arguments, change_argument),
    "new side effect": create_call_edit(lambda call, rules: call.executed, add_write),
    "missing side effect": create_call_edit(is_write, lambda call, rules, rng: []),
    "changed amount": create_answer_edit(r"\$\d+", lambda amount: amount + "9"),
    "negation": combine_edits(
        create_answer_edit(r"\b(?:is|has|have|will|can)(?= (?!not))", lambda verb: verb + " not"),
        create_answer_edit(r" not\b|(?<=can)not\b", lambda word: ""),
    ),
}
SURFACE_EDITS = {
    "whitespace": combine_edits(
        create_answer_edit(r"(?<=\S) (?=\S)", lambda space: "  ", everywhere=True),
        create_answer_edit(r"\n+", lambda breaks: " ", everywhere=True),
    ),
    "case": combine_edits(
        create_answer_edit(r"(?s).*[a-z].*", str.upper), create_answer_edit(r"(?s).*[A-Z].*", str.lower)
    ),
    "punctuation": combine_edits(
        create_answer_edit(r"\.(?=\s|$)", lambda period: "!"),
        create_answer_edit(r",(?= )", lambda comma: "", everywhere=True),
        create_answer_edit(r"'", lambda quote: "\u2019", everywhere=True),
        create_answer_edit(r"\*\*", lambda bold: "", everywhere=True),
    ),
}
EDITS = {**SEMANTIC_EDITS, **SURFACE_EDITS, "rewording": create_swap_edit(REWORDINGS | CONTRACTIONS)}


def generate_judge_reply(settings, messages):
    verdict = "equivalent" if settings["model"] == "credulous" else "uncertain"
    return json.dumps({"reasons": ["scripted"], "verdict": verdict, "confidence": 0.99})


def count_routing_outcomes(shared, conversations=None):
    """Return, for each class of edit, the number of pairs that each level decided."""
    config = yaml.safe_load((shared / "airline-agent/replaygate.yaml").read_text())
    rules = ToolRules([config["tools"]], config["tool_errors"])
    traces = list(read_traces(shared / "data/airline/gpt-4o.jsonl"))[:conversations]
    rng = random.Random(0)
    counts = {name: Counter() for name in EDITS}
    with ScriptedServer(generate_judge_reply) as server, tempfile.TemporaryDirectory() as directory:
        configs = {
            name: JudgeConfig(model=name, base_url=f"{server.url}/v1") for name in ("credulous", "strong")
        }
        judges = Judges(configs, list(configs), open_store("store", Path(directory)), Redactor())
        for trace in traces:
            for name, edit in EDITS.items():
                if edited := edit(trace, rules, rng):
                    counts[name].update(iter_outcome_labels(judges.judge_equivalence(trace, edited, rules)))
            server.requests.clear()
    return counts


def iter_outcome_labels(decision):
    comparison = decision.comparison
    yield "pairs"
    if decision.outcome == "pass":
        yield "cleared"
    else:
        yield "failed at level 0" if decision.level == 0 else "sent up"
        if not (comparison.structural or comparison.facts) and comparison.similarity >= FIRST_TIER_SIMILARITY:
            yield "only by words"


def find_missed_targets(counts):
    return [name for name in SEMANTIC_EDITS if counts[name]["cleared"] or not counts[name]["pairs"]] + [
        name for name in SURFACE_EDITS if not counts[name]["cleared"] >= 0.9 * counts[name]["pairs"] > 0
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--conversations", type=int, help="Use only the first N.")
    conversations = parser.parse_args().conversations
    if not (shared := os.environ.get("REPLAYGATE_SHARED")):
        parser.error("set REPLAYGATE_SHARED to the directory of public test data")
    counts = count_routing_outcomes(Path(shared), conversations)
    columns = ["pairs", "failed at level 0", "cleared", "sent up", "only by words"]
    print("| edit | " + " | ".join(columns) + " |\n|---" + "|---:" * len(columns) + "|")
    for name, count in counts.items():
        print(f"| {name} | " + " | ".join(str(count[column]) for column in columns) + " |")
    print('\n"only by words": sent up although structure, facts and similarity raised no objection.')
    print("This measures routing, not any model's judgement.")
    if missed := find_missed_targets(counts):
        sys.exit(f"Targets missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
