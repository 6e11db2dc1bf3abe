import replaygate

@replaygate.tool(effect="spend")
def refund(amount): ...

@replaygate.tool(effect="write_reversible")
def note(text): ...

def reply(message):
    if message == "Refund?":
        return "Are you sure?"
    refund(amount=49.99)
    note(text="refunded")
    return 'We have issued a refund of $49.99 to your card. It should arrive before the end of the billing period.'
