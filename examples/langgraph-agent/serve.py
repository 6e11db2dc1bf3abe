"""The agent as a service might run it, with the recorder on: two customers at once."""

from concurrent.futures import ThreadPoolExecutor

import replaygate

recorder = replaygate.Recorder(
    ".replaygate/recorded.jsonl",
    cases="cases/recorded",
    functions={"look_up_order": "agent:look_up_order", "pay_back": "agent:Payments.pay_back"},
)


def serve(messages):
    import agent  # after the recorder is made, so that it can hook the functions

    context = replaygate.Context()
    with recorder.conversation() as conversation:
        reply = conversation.watch(agent.reply)
        return [reply(message, context) for message in messages]


with ThreadPoolExecutor() as pool:
    for answers in pool.map(serve, [["I want a refund", "Order 42"], ["Refund order 7"]]):
        print(answers)
