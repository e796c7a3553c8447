"""One statement sent in each of the ways a driver can, with exactly the parameter types given."""

import re
from dataclasses import dataclass

from psycopg import pq, sql

PROTOCOLS = ("simple", "unprepared", "custom plan", "generic plan")


@dataclass(frozen=True)
class Result:
    rows: list
    # What a driver is told of each column: name, type, modifier, table and position.
    columns: list
    sqlstate: bytes | None

    @classmethod
    def of(cls, result):
        fields = range(result.nfields)
        describers = (result.fname, result.ftype, result.fmod, result.ftable, result.ftablecol)
        return cls(
            [[result.get_value(row, field) for field in fields] for row in range(result.ntuples)],
            [[describe(field) for describe in describers] for field in fields],
            result.error_field(pq.DiagnosticField.SQLSTATE),
        )


class Statement:
    """A query with $n parameters of the named types, whose values are given as text."""

    def __init__(self, session, protocol, query, types=()):
        self.pgconn = session.connection.pgconn
        self.protocol = protocol
        self.query = query
        self.types = types
        self.oids = [session.value("SELECT %s::regtype::oid", [name]) for name in types]
        if protocol.endswith("plan"):
            session.run(f"DEALLOCATE ALL; SET plan_cache_mode = force_{protocol.replace(' ', '_')}")
            prepared = self.pgconn.prepare(b"statement", query.encode(), self.oids)
            assert prepared.status == pq.ExecStatus.COMMAND_OK, prepared.error_message

    def __call__(self, *values):
        if self.protocol == "simple":
            literals = [f"({sql.quote(v)}::{name})" for v, name in zip(values, self.types, strict=True)]
            query = re.sub(r"\$(\d+)", lambda number: literals[int(number[1]) - 1], self.query)
            return Result.of(self.pgconn.exec_(query.encode()))
        encoded = [None if value is None else value.encode() for value in values]
        if self.protocol == "unprepared":
            return Result.of(self.pgconn.exec_params(self.query.encode(), encoded, self.oids))
        return Result.of(self.pgconn.exec_prepared(b"statement", encoded))


def compare_with_stock(session, protocol, query, *parameters):
    """Run twice against the oracle; parameters are (type, text). Returns the result and the second count."""
    types = [name for name, _ in parameters]
    values = [value for _, value in parameters]
    # The cache returns batches in key order, as an index scan does.
    session.server.stock.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
    expected = Statement(session.server.stock, protocol, query, types)(*values)
    statement = Statement(session, protocol, query, types)
    assert statement(*values) == expected, protocol
    with session.server.counting() as counted:
        assert statement(*values) == expected, protocol
    return expected, counted
