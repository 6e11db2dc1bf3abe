"""The small workload on pydantic-evals, in its fastest form: an async task, no tracing, no output."""

import re
import sys
from dataclasses import dataclass

from pydantic_evals import Case, Dataset, set_eval_attribute
from pydantic_evals.evaluators import Contains, Evaluator
from small_agent import CONTAINS, PATTERN, TOOL, build_user_message, make_agent


def wrap_tool(function):
    def call_tool(*arguments):
        set_eval_attribute(function.__name__, True)
        return function(*arguments)

    return call_tool


@dataclass
class Matches(Evaluator):
    def evaluate(self, ctx):
        return re.search(PATTERN, ctx.output) is not None


@dataclass
class Called(Evaluator):
    def evaluate(self, ctx):
        return TOOL in ctx.attributes


reply = make_agent(wrap_tool)


async def run_task(message):
    return reply(message)


cases = [Case(name=f"case-{number}", inputs=build_user_message(number)) for number in range(int(sys.argv[1]))]
dataset = Dataset(name="small", cases=cases, evaluators=[Contains(CONTAINS), Matches(), Called()])
report = dataset.evaluate_sync(run_task, progress=False)
passed = sum(check.value for case in report.cases for check in case.assertions.values())
sys.exit(passed != 3 * len(cases))
