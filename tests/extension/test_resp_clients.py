"""Stock Redis clients, with their default options."""

import json

import pytest
import redis

from devtools.machine import install_packages, run
from tests.extension.resp import ALICE, BOBBY, HOST, ROLE, TOKEN, key

NODE_PROGRAM = """
const [url, one, two, three] = process.argv.slice(1);
(async () => {
    const client = require('redis').createClient({url});
    await client.connect();
    const results = [
        await client.mGet([one, three]),
        await client.set(three, '{"v": "zoë"}'),
        await Promise.all([client.get(three), client.exists(three), client.del(three)]),
        await client.multi().del(two).exec().catch(() => 'refused'),
        await client.get(two),
    ];
    await client.quit();
    console.log(JSON.stringify(results));
})();
"""


@pytest.fixture
def writable(endpoint):
    return endpoint.writable_t()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"username": "default"},
        {"username": ROLE, "client_name": "shop"},
        {"protocol": 2},
        {"protocol": 3},
    ],
    ids=str,
)
def test_redis_py(endpoint, writable, options):
    with redis.Redis(HOST, endpoint.port, password=TOKEN, **options) as client:
        assert client.ping()
        assert client.echo("hello") == b"hello"
        assert client.info()["redis_mode"] == "standalone"
        assert json.loads(client.get(key(1))) == ALICE
        assert client.mget(key(3), key(2)) == [None, b'{"id":2,"v":"bobby"}']
        assert client.set(key(3), '{"v": "zoë"}')
        assert writable.value("SELECT v FROM t WHERE id = 3") == "zoë"
        assert client.exists(key(1), key(3), key(4)) == 2
        pipeline = client.pipeline(transaction=False).get(key(3)).delete(key(3), key(4)).get(key(3))
        assert pipeline.execute() == ['{"id":3,"v":"zoë"}'.encode(), 1, None]


def test_redis_py_reports_a_wrong_token(endpoint):
    with (
        redis.Redis(HOST, endpoint.port, password="wrong", retry=None) as client,
        pytest.raises(redis.AuthenticationError),
    ):
        client.ping()


def test_a_transaction_that_redis_py_reports_as_failed_has_written_nothing(endpoint, writable):
    with redis.Redis(HOST, endpoint.port, password=TOKEN) as client:
        with pytest.raises(redis.ResponseError, match="MULTI"):
            client.pipeline().set(key(1), '{"v": "carol"}').delete(key(2)).execute()
        assert [json.loads(row) for row in client.mget(key(1), key(2))] == [ALICE, BOBBY]
    assert writable.run("TABLE t ORDER BY id") == [(1, "alice"), (2, "bobby")]


@pytest.mark.parametrize("protocol", [[], ["-3"]], ids=["RESP2", "RESP3"])
def test_redis_cli(endpoint, writable, protocol):
    install_packages("redis-tools")

    def cli(*words):
        address = ["-h", HOST, "-p", str(endpoint.port)]
        return run("redis-cli", *address, *protocol, *words, env={"REDISCLI_AUTH": TOKEN}).splitlines()

    assert cli("SET", key(3), '{"v": "dave"}') == ["OK"]
    assert cli("MGET", key(4), key(3)) == ["", '{"id":3,"v":"dave"}']
    assert cli("DEL", key(3)) == ["1"]
    assert json.loads(*cli("STATS"))["database_writes"] >= 2


def test_node_redis(endpoint, writable):
    install_packages("nodejs", "node-redis")
    arguments = [f"redis://default:{TOKEN}@{HOST}:{endpoint.port}", key(1), key(2), key(3)]
    printed = run("node", "--eval", NODE_PROGRAM, *arguments, env={"NODE_PATH": "/usr/share/nodejs"})
    assert json.loads(printed) == [
        ['{"id":1,"v":"alice"}', None],
        "OK",
        ['{"id":3,"v":"zoë"}', 1, 1],
        "refused",
        '{"id":2,"v":"bobby"}',
    ]
