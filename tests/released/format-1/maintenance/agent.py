import replaygate
def reply(message):
    return 'Hello.'
