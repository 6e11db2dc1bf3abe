"""A read that runs live opens no route for the Python sockets of other threads."""

import pytest

pytestmark = pytest.mark.slow


def test_a_concurrent_connection_to_loopback_is_refused(write_actions, listen):
    listener = listen()
    preamble = """
        import replaygate
        has_started, has_connected = threading.Event(), threading.Event()

        @replaygate.tool(effect="read")
        def search():
            has_started.set()
            has_connected.wait(5)

        def send_order(port):
            has_started.wait(5)
            try:
                socket.create_connection(("127.0.0.1", port))
            finally:
                has_connected.set()
    """
    action = f"""
        socket.create_server(("127.0.0.1", 0)).close()  # as importing urllib3 does
        (thread := threading.Thread(target=send_order, args=({listener.port},))).start()
        search()
        thread.join()
    """
    project = write_actions({"order": action}, preamble, live={"real_reads": ["search"]})
    reason = project.run_gate("--live").get_case("order")["reason"]
    assert not listener.was_reached()
    assert f"agent:send_order tried to reach 127.0.0.1:{listener.port}" in reason
