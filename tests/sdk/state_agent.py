"""An agent with one scenario for each kind of state. Another `TARGET` changes a call in each of them."""

import asyncio
import collections
import contextvars
import dataclasses
import datetime
import decimal
import enum
import functools
import io
import logging
import os
import sqlite3
import threading
import time
import types
import uuid
from pathlib import Path

import replaygate

TARGET = "customer-1"
log = logging.getLogger("shop")


class Plain:
    def __init__(self, value):
        self._value, self.parent, self.lock = value, self, threading.Lock()
        self.created_at = time.time()


class Slotted:
    __slots__ = ("__value",)

    def __init__(self, value):
        self.__value = value


@dataclasses.dataclass
class Envelope:
    content: object


class Status(enum.Enum):
    PAID = "paid"


@replaygate.tool(effect="spend")
def pay(request):
    return "ok"


@replaygate.tool(effect="spend")
def fill_cart(cart, options):
    cart.append("book")
    options["gift"] = True


@replaygate.tool(effect="spend")
def update_context(context):
    state = context.state
    state["owner"] = state["customer"].upper()


def format_customer(service):
    return f"{service.customer}"


class Service:
    region = TARGET

    def __init__(self, customer):
        self.customer, self.run_id, self.call_count = customer, uuid.uuid4().hex, 0
        self.api_key = os.environ.get("SHOP_API_KEY")
        self.database, self.lock, self._pool = sqlite3.connect(":memory:"), threading.Lock(), None
        self.ledger_path = str(Path("ledger").resolve())
        self.history, self.accounts = [str(uuid.uuid4())], {"a": customer, "b": uuid.uuid4().hex}
        self.receipt, self.tags, self.entries = None, set(), []

    @property
    def label(self):
        return format_customer(self)

    @replaygate.tool(effect="spend")
    def charge(self):
        with self.lock:
            self.call_count += 1
        if self._pool is None:
            self._pool = threading.Semaphore()
        log.info("run %s", self.run_id)
        self.database.execute("select ?, ?, ?, ?", (self.label, self.api_key, self.ledger_path, self.run_id))
        self.history.append("charged")

    @replaygate.tool(effect="spend")
    def close_account(self, name):
        return self.accounts[name][:1]

    @replaygate.tool(effect="spend")
    def write_receipt(self):
        self.receipt = Envelope([self.customer[:1], decimal.Decimal("1.50"), datetime.date(2020, 1, 2)])
        self.tags.add(Status.PAID)
        raise ValueError("declined")

    @replaygate.tool(effect="spend")
    async def add_entry(self, entry):
        await asyncio.sleep(0)
        self.entries.append(entry)

    def notify(self):
        return self.customer[:1]

    def __call__(self):
        return self.customer[:1]

    @classmethod
    @replaygate.tool(effect="spend")
    def open_region(cls):
        return cls.region[:1]


class Sequence:
    number = 0

    @replaygate.tool(effect="spend")
    def draw_number(self, customer):
        self.number = self.number + 1


sequence = Sequence()


def run_service():
    service = Service(TARGET)
    service.charge()
    service.charge()
    return [service.call_count, service.history[1:]]


def run_failing_write():
    service = Service("fixed")
    try:
        service.write_receipt()
    except ValueError:
        pay(TARGET)
    return repr([service.receipt, service.tags])


def run_closure():
    customer, total = TARGET, 0

    @replaygate.tool(effect="spend")
    def add_fee():
        nonlocal total
        total += len(customer)

    add_fee()
    return total


def run_mutation():
    cart, options = [TARGET], {}
    fill_cart(cart, options)
    return [cart[1:], options]


def run_context():
    context = replaygate.Context(state={"customer": TARGET, "messages": [uuid.uuid4().hex]})
    update_context(context)
    return "owner" in context.state


async def run_parallel_writes():
    service = Service("fixed")
    await asyncio.gather(service.add_entry("a"), service.add_entry("b"))
    return [pay(TARGET), service.entries]


@dataclasses.dataclass
class Invoice:
    owner: dataclasses.InitVar[str]

    def __post_init__(self, owner):
        self.account, self.created_at = owner, time.time()


class Order(dict):
    owner = None


@replaygate.tool(effect="spend")
def submit_documents(documents):
    return len([vars(document) for document in documents])


def require_customer(method):
    @functools.wraps(method)
    def call_method(self, *args):
        assert self.customer
        return method(self, *args)

    return call_method


class AuditLog:
    def log(self, text):
        return text[:1]


class Gateway:
    """Each tool reads `region` directly, and `customer` in another way."""

    def __init__(self, customer):
        self.region, self.customer, self.audit_log = "eu", customer, AuditLog()
        self.head = types.SimpleNamespace(
            value=1,
            next=types.SimpleNamespace(value=2, next=types.SimpleNamespace(value=customer, next=None)),
        )
        self.variable, self.local = contextvars.ContextVar("customer"), threading.local()
        self.variable.set(customer)
        self.local.customer = customer
        self.options = {"checkpoint_id": customer}
        secret = os.environ.get("SHOP_API_KEY", "").upper()
        self.settings = {"db_pass": secret, "stripe_key": secret, "headers": [("X-Api-Key", secret)]}
        self.credentials = {}

    def post_request(self):
        return self.customer[:1]

    @require_customer
    def get_region(self):
        return self.region

    @replaygate.tool(effect="spend")
    @require_customer
    def use_decorator(self):
        return self.region

    @replaygate.tool(effect="spend")
    def use_decorated_helper(self):
        return self.get_region()

    @replaygate.tool(effect="spend")
    def log_response(self):
        log.info("response: %s", self.post_request())
        return self.region

    @replaygate.tool(effect="spend")
    def write_audit_log(self):
        self.audit_log.log(self.customer)
        return self.region

    @replaygate.tool(effect="spend")
    def traverse_list(self):
        node, length = self.head, 0
        while node:
            length += len(str(node.value))
            node = node.next
        return length

    @replaygate.tool(effect="spend")
    def read_variable(self):
        return self.region + self.variable.get()[:1]

    @replaygate.tool(effect="spend")
    def read_local(self):
        return self.region + self.local.customer[:1]

    @replaygate.tool(effect="spend")
    def restore_checkpoint(self):
        self.credentials["value"] = os.environ.get("SHOP_API_KEY", "").upper()
        return bool(str([self.options, self.settings]))


class Cancellation:
    def execute(self):
        return "cancelled"


class Deletion:
    def execute(self):
        return "deleted"


@replaygate.tool(effect="spend")
def execute_command(command):
    return command.execute()


@replaygate.tool(effect="spend")
def classify_command(command):
    return isinstance(command, Deletion)


def create_command():
    return Cancellation() if TARGET.endswith("1") else Deletion()


def run_container_subclass():
    order = Order()
    order.owner = TARGET
    return submit_documents([order])


SCENARIOS = {
    "omitted-field": lambda: submit_documents([Invoice(TARGET)]),
    "dispatch": lambda: execute_command(create_command()),
    "isinstance": lambda: classify_command(create_command()),
    "container-subclass": run_container_subclass,
    "decorator": lambda: Gateway(TARGET).use_decorator(),
    "decorated-helper": lambda: Gateway(TARGET).use_decorated_helper(),
    "logged-call": lambda: Gateway(TARGET).log_response(),
    "audit-log": lambda: Gateway(TARGET).write_audit_log(),
    "linked-list": lambda: Gateway(TARGET).traverse_list(),
    "context-variable": lambda: Gateway(TARGET).read_variable(),
    "thread-local": lambda: Gateway(TARGET).read_local(),
    "checkpoint": lambda: Gateway(TARGET).restore_checkpoint(),
    "plain": lambda: pay(Plain(TARGET)),
    "slots": lambda: pay(Slotted(TARGET)),
    "nested": lambda: pay({"items": [Envelope(types.SimpleNamespace(tags={TARGET}))]}),
    "partial": lambda: pay(functools.partial(format_customer, TARGET)),
    "file": lambda: pay(io.BytesIO(TARGET.encode())),
    "deque": lambda: pay(collections.deque([TARGET])),
    "service": run_service,
    "item": lambda: Service(TARGET).close_account("a"),
    "bound-method": lambda: replaygate.tool(Service(TARGET).notify, effect="spend")(),
    "callable": lambda: replaygate.tool(Service(TARGET), name="call", effect="spend")(),
    "class-method": Service.open_region,
    "closure": run_closure,
    "mutation": run_mutation,
    "context": run_context,
    "failing-write": run_failing_write,
    "parallel": run_parallel_writes,
    "module-1": lambda: [sequence.draw_number(TARGET), sequence.number],
    "module-2": lambda: [sequence.draw_number(TARGET), sequence.number],
}


def reply(message):
    return SCENARIOS[message]()
