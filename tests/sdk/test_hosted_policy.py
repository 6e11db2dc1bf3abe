import pytest

from replaygate.sdk.hosted_policy import HostedToolPolicy
from replaygate.sdk.wire.hosted_calls import iter_hosted_calls
from replaygate.sdk.wire.hosted_tools import find_hosted_tools

SERVER = {"type": "mcp", "server_label": "crm", "require_approval": "never"}
TOOLSET = {"type": "mcp_toolset", "mcp_server_name": "crm"}
CODE = {"type": "code_interpreter", "container": "cntr_1"}
REQUEST = {"type": "mcp_approval_request", "id": "r", "name": "pay"}
APPROVAL = {"type": "mcp_approval_response", "approval_request_id": "r", "approve": True}


def list_names(body, earlier_bodies=()):
    return [tool.name for tool in find_hosted_tools(body, list(earlier_bodies), [])]


@pytest.mark.parametrize(
    ("definition", "expected_names"),
    [
        ({"type": "function", "function": {"name": "pay"}}, []),
        ({"name": "pay", "input_schema": {}}, []),
        ({"type": "memory_20250818", "name": "memory"}, []),
        ({"type": "computer_toolset_20260801"}, []),
        ({"type": "web_search_preview_2025_03_11"}, []),
        ({"type": "shell", "environment": {"type": "local"}}, []),
        ({"type": "shell", "environment": {"type": "container_auto"}}, ["shell"]),
        ({"type": "memory"}, ["memory"]),
        ({"type": "teleport_20990101", "name": "web_search"}, ["teleport"]),
        ({"type": "namespace", "tools": [{"type": "function"}, CODE]}, ["code_interpreter"]),
        ({"type": "mcp", "server_label": "crm", "connector_id": "connector_gmail"}, ["mcp:crm"]),
        (SERVER | {"require_approval": "always"}, []),
        (SERVER | {"allowed_tools": []}, ["mcp:crm"]),
        (SERVER | {"allowed_tools": {"read_only": True}}, []),
        (SERVER | {"allowed_tools": {"tool_names": ["a", "b"]}}, ["a", "b"]),
        (SERVER | {"require_approval": {"never": {"tool_names": ["a"]}}}, ["a"]),
        (SERVER | {"require_approval": {"always": {"tool_names": ["a"]}}}, ["mcp:crm"]),
        (
            SERVER | {"require_approval": {"always": {"tool_names": ["a"]}}, "allowed_tools": ["a", "b"]},
            ["b"],
        ),
        (TOOLSET | {"configs": {"a": {"enabled": False}}}, ["mcp:crm"]),
    ],
)
def test_a_definition_is_classified_wherever_it_appears(definition, expected_names):
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
    for body in (
        {"tools": [definition]},
        {"input": [{"type": "additional_tools", "tools": [definition]}]},
        {"input": [{"type": "tool_search_output", "tools": [definition]}]},
        {"input": [{"type": "configuration_update", "tools": {"add": [{"definition": definition}]}}]},
        {"messages": [{"role": "system", "content": [addition]}]},
    ):
        assert list_names(body) == expected_names, body


@pytest.mark.parametrize(
    ("body", "expected_names"),
    [
        ({"mcp_servers": [{"name": "crm"}]}, ["mcp:crm"]),
        ({"mcp_servers": [{"name": "crm", "tool_configuration": {"allowed_tools": ["a"]}}]}, ["a"]),
        ({"mcp_servers": [{"name": "crm", "tool_configuration": {"enabled": False}}]}, []),
        ({"input": [REQUEST, APPROVAL]}, ["pay"]),
        ({"input": [APPROVAL]}, ["approval:r"]),
        ({"input": [REQUEST, APPROVAL | {"approve": False}]}, []),
        ({"input": [REQUEST, APPROVAL, {"type": "mcp_call", "approval_request_id": "r"}]}, []),
        ({"input": [{"type": "mcp_list_tools", "tools": [{"name": "a", "type": "x"}]}]}, []),
        ({"conversation": {"id": "conv_1"}}, ["conversation"]),
        ({"agent_id": "a1", "assistant_id": "a2"}, ["agent:a1", "assistant:a2"]),
        ({"conversation_id": "c1", "thread_id": "t1"}, ["conversation_id", "thread_id"]),
        ({"integrations": ["mcp/crm", {"type": "plugin", "id": "mcp/mail"}]}, ["mcp:crm", "mcp:mail"]),
        ({"integrations": [{"type": "ephemeral_mcp", "server_label": "crm", "allowed_tools": ["a"]}]}, ["a"]),
        ({"compound_custom": {"models": {}}}, ["compound_custom"]),
        (
            {"compound_custom": {"tools": {"enabled_tools": ["web_search", "code_interpreter"]}}},
            ["code_interpreter"],
        ),
        ({"compound_custom": {"tools": {"enabled_tools": []}}, "integrations": [], "thread_id": None}, []),
        ({"metadata": {"agent_id": "a1", "conversation_id": "c1"}}, []),
        ({"previous_response_id": "resp_1", "store": True, "web_search_options": {}}, []),
    ],
)
def test_other_request_fields_are_classified(body, expected_names):
    assert list_names(body) == expected_names


def test_a_reference_enables_another_method_of_a_server():
    reference = {"type": "mcp", "server_label": "crm", "name": "pay"}
    update = {"type": "configuration_update", "tools": {"add": [{"reference": reference}]}}
    assert list_names({"tools": [SERVER | {"allowed_tools": ["a"]}], "input": [update]}) == ["a", "pay"]


def test_a_continuation_inherits_the_tools_of_earlier_input_items():
    earlier_body = {"input": [{"type": "additional_tools", "tools": [CODE]}]}
    assert list_names({"previous_response_id": "resp_1"}, [earlier_body]) == ["code_interpreter"]
    assert list_names({"input": "hi"}, [earlier_body]) == []


def test_an_invalid_definition_is_an_error():
    with pytest.raises(ValueError, match="not a valid tool definition"):
        list_names({"tools": ["web_search"]})


def test_globs_cover_only_mcp_tools_and_a_declared_write_overrides_a_hint():
    policy = HostedToolPolicy({"*": {"effect": "read"}, "pay": {"effect": "spend"}})
    assert policy.describe_refusal({"tools": [SERVER | {"allowed_tools": ["look_up"]}]}, []) is None
    assert "through mcp:crm, code_interpreter." in policy.describe_refusal({"tools": [SERVER, CODE]}, [])
    hinted_server = SERVER | {"allowed_tools": {"tool_names": ["pay"], "read_only": True}}
    refusal = policy.describe_refusal({"tools": [hinted_server]}, [])
    assert "pay has the effect spend" in refusal
    assert "effect: read" not in refusal


def test_client_calls_and_approval_requests_are_not_hosted_calls():
    shell_call = {"type": "shell_call", "action": {"commands": ["ls"]}}
    parts = [
        REQUEST,
        shell_call,
        {"type": "computer_call"},
        {"type": "tool_search_call", "execution": "client"},
    ]
    assert list(iter_hosted_calls({"content": parts})) == []
    hosted_call = shell_call | {"environment": {"type": "container_reference"}}
    ((name, arguments),) = iter_hosted_calls({"content": [hosted_call]})
    assert (name, arguments["commands"]) == ("shell", ["ls"])
