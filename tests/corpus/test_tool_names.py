"""Which names count as misspellings of a known tool."""

import pytest

from replaygate.corpus.tool_names import find_similar_name

KNOWN_NAMES = ["delete_account", "refund", "list_policies", "mcp__notes__write_note", "order", "pay"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, "delete_account") for name in ("Delete_account", "deleteAccount", "DELETE-ACCOUNT")),
        *((name, "delete_account") for name in ("delete_accounts", "delte_acount", "account_delete")),
        *((name, "refund") for name in ("refunds", "refnud", "refun", "functions.refund", "billing__refund")),
        ("list_policy", "list_policies"),
        ("write_note", "mcp__notes__write_note"),
        ("write_ntoe", "mcp__notes__write_note"),
        *((name, None) for name in ("create_account", "delete_order", "say", "send_email", "_")),
    ],
)
def test_find_similar_name(name, expected):
    assert find_similar_name(name, KNOWN_NAMES) == expected
