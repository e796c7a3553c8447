"""The tables that the lanes read and write."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    columns: str
    # A select list over the row number n.
    values: str
    attached: bool = True
    # With more than one, each has its number after the name.
    copies: int = 1

    @property
    def names(self) -> list[str]:
        return [self.name] if self.copies == 1 else [f"{self.name}{n}" for n in range(1, self.copies + 1)]

    def statements(self, name: str) -> list[str]:
        return [
            f"CREATE TABLE {name} ({self.columns})",
            f"INSERT INTO {name} SELECT {self.values} FROM generate_series(1, {self.rows}) AS n",
            f"VACUUM (FREEZE, ANALYZE) {name}",
        ]


PAYLOAD_COLUMNS = (
    "owner_id integer, active boolean, price numeric(10, 2), updated_at timestamptz, "
    "name text, description text"
)
PAYLOAD_VALUES = (
    "n % 1000, n % 2 = 0, n % 9973 / 7.0, timestamptz '2026-01-01' + n * interval '1 second', "
    "'item number ' || n, repeat(md5(n::text), 3) || 'abcde'"
)


def with_payload(name: str, rows: int, key_columns: str, key_values: str, attached: bool = True) -> Table:
    """A key and six mixed columns: about 176 bytes a row when the key is a bigint."""
    return Table(name, rows, f"{key_columns}, {PAYLOAD_COLUMNS}", f"{key_values}, {PAYLOAD_VALUES}", attached)


def items(name: str, rows: int, attached: bool = True) -> Table:
    return with_payload(name, rows, "id bigint PRIMARY KEY", "n", attached)


BASE = items("items", 1_000_000)
UNATTACHED = items("unattached", 10_000, attached=False)
WRITTEN = items("written", 10_000)
BULK = items("bulk", 300_000)
TEXT_KEY = with_payload("by_text", 10_000, "id text PRIMARY KEY", "'session-' || n")
# pgbench can spell these from a number.
UUID_KEY = with_payload(
    "by_uuid",
    10_000,
    "id uuid PRIMARY KEY",
    "('00000000-0000-4000-8000-0000001' || to_char(n, 'FM00000'))::uuid",
)
# valkey-benchmark can spell these.
PADDED_TEXT_KEY = with_payload(
    "by_padded", 10_000, "id text PRIMARY KEY", "'session-' || lpad(n::text, 12, '0')"
)
COMPOSITE_KEY = with_payload("by_pair", 10_000, "tenant integer, id bigint, PRIMARY KEY (tenant, id)", "7, n")
SMALL_ROWS = Table("small_rows", 10_000, "id bigint PRIMARY KEY, value text", "n, left(md5(n::text), 17)")
LARGE_ROWS = Table(
    "large_rows",
    10_000,
    "id bigint PRIMARY KEY, value text",
    "n, (SELECT string_agg(md5(n || '.' || part), '') FROM generate_series(1, 188) AS part)",
)
MANY_COLUMNS = Table(
    "many_columns",
    10_000,
    "id bigint PRIMARY KEY, " + ", ".join(f"c{i} integer" for i in range(99)),
    "n, " + ", ".join(f"n + {i}" for i in range(99)),
)
RARE_TYPES = Table(
    "rare_types",
    10_000,
    "id bigint PRIMARY KEY, address inet, lasts interval, scores integer[], during daterange",
    "n, inet '10.0.0.0' + n, n * interval '1 minute', ARRAY[n, n % 7], daterange(current_date - n, NULL)",
)
MANY_TABLES = Table("many", 10, "id bigint PRIMARY KEY, value integer", "n, n", copies=5_000)
ROOM_FOR_MANY_TABLES: dict[str, object] = {"pg_local_cache.relation_states": 8192}
