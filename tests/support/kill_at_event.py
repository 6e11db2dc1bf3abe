"""`kill_at_event.py EVENT DELAY COMMAND...` runs replaygate, and kills it DELAY seconds after that event.

An event comes just before a process is started, or a file is made, moved or removed. With EVENT 0 nothing
is killed, and the last word on standard error is the number of events.
"""

import atexit
import itertools
import os
import signal
import sys
import threading

from replaygate.cli.main import main

EVENTS = {"os.rename", "os.link", "os.remove", "os.mkdir", "subprocess.Popen"}
kill_event_number, delay = int(sys.argv.pop(1)), float(sys.argv.pop(1))
numbers = itertools.count(1)


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def handle_audit_event(event, arguments):
    if (event in EVENTS or (event == "open" and arguments[2] & os.O_CREAT)) and next(
        numbers
    ) == kill_event_number:
        if not delay:
            kill_self()
        timer = threading.Timer(delay, kill_self)
        timer.daemon = True
        timer.start()


sys.addaudithook(handle_audit_event)
atexit.register(lambda: print(next(numbers) - 1, file=sys.stderr))
main()
