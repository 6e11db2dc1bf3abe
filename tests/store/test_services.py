import pytest
from support.services import find_program


def test_redis_responds(redis_url):
    client = pytest.importorskip("redis").Redis.from_url(redis_url)
    assert client.echo("hello") == b"hello"


@pytest.mark.slow
def test_postgres_responds(postgres_url):
    connection = pytest.importorskip("psycopg2").connect(postgres_url.replace("+psycopg2", ""))
    cursor = connection.cursor()
    cursor.execute("select current_user")
    assert cursor.fetchone() == ("replaygate",)
    connection.close()


@pytest.mark.parametrize(("required", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_a_missing_program_skips_unless_services_are_required(monkeypatch, required, outcome):
    monkeypatch.setenv("REPLAYGATE_REQUIRE_SERVICES", required)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match=r"run \.ci/services") as raised:
        find_program("no-such-server")
    assert raised.type is outcome.Exception
