"""The list of key-value stores as an inventory gives it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Optional

from ansible.module_utils.parsing.convert_bool import boolean

from .errors import Failure, raise_all
from .table_list import Options, TableList, TableName, by_name, named

EXPIRY_COLUMN = "expires_at"
# By kind. The first of each is the default.
VALUE_TYPES = {"table": ("jsonb", "text", "bytea"), "jsonb": ("jsonb",), "hstore": ("hstore",)}
INDEXES = {"table": (), "jsonb": ("jsonb_path_ops", "jsonb_ops"), "hstore": ("gin", "gist")}
# Leaves room in an identifier for the longest name that is derived from a store's.
MAX_NAME_BYTES = 63 - len("_set_if_absent")

_KEYS = (
    *("name", "state", "confirm_drop", "kind", "value_type", "index", "unlogged"),
    *("expires", "ttl", "max_rows", "readers", "writers", "writable", "allow_publication"),
)
_RESERVED_SCHEMA = re.compile("pg_.*|information_schema|cron|local_cache|local_cache_kv", re.DOTALL)
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_MAX_TTL = 36500 * 86400


@dataclass(frozen=True)
class Store:
    """The kind comes down to a value type and an index."""

    value_type: str = "jsonb"
    index: str | None = None
    unlogged: bool = False
    expires: bool = True
    # In seconds. Without one, a row never expires unless its writer says when.
    ttl: int | None = None
    max_rows: int | None = None
    readers: frozenset[str] = frozenset()
    writers: frozenset[str] = frozenset()
    writable: bool = True
    allow_publication: bool = False


# None stands for `state: absent`, confirmed.
StoreList = dict[TableName, Optional[Store]]


def _seconds(text: str) -> int | None:
    if re.fullmatch("[0-9]{1,12}", text):
        return int(text)
    if clock := re.fullmatch("([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    term = r"([0-9]{1,12})\s*([a-z]+)\s*"
    terms = re.findall(term, text) if re.fullmatch(f"(?:{term})+", text) else []
    if terms and all(unit in _SECONDS for _, unit in terms):
        return sum(int(count) * _SECONDS[unit] for count, unit in terms)
    return None


class _Fields:
    """One entry. A key that is null or empty counts as left out."""

    def __init__(self, name: TableName, fields: Mapping[str, object]) -> None:
        self.name = name
        stripped = {key: value.strip() if isinstance(value, str) else value for key, value in fields.items()}
        self.given = {key: value for key, value in stripped.items() if value not in (None, "")}

    def refusal(self, key: str, remedy: str) -> Failure:
        return Failure(f"Store {self.name} has {key} {self.given[key]}. {remedy}")

    def word(self, key: str, default: str) -> str:
        return str(self.given.get(key, default)).lower()

    def choice(self, key: str, choices: Sequence[str]) -> str:
        if (value := self.word(key, choices[0])) not in choices:
            raise self.refusal(key, f"Give {' or '.join(choices)}.")
        return value

    def switch(self, key: str, default: bool) -> bool:
        try:
            return bool(boolean(self.word(key, str(default))))
        except TypeError:
            raise self.refusal(key, "Give true or false.") from None

    def index(self, kind: str) -> str | None:
        if "index" in self.given and not INDEXES[kind]:
            raise self.refusal("index", "Only the kinds jsonb and hstore index their values.")
        return self.choice("index", INDEXES[kind]) if INDEXES[kind] else None

    def ttl(self) -> int | None:
        if (text := self.word("ttl", "never")) in ("never", "infinity"):
            return None
        if re.search(r"[0-9]\s*M(?![A-Za-z])", str(self.given["ttl"])):
            raise self.refusal("ttl", "M could mean minutes or months. Write min, or days.")
        if not (seconds := _seconds(text)) or seconds > _MAX_TTL:
            raise self.refusal(
                "ttl", "Give a second to 100 years, such as 90, 30m, 12h or 7 days. For none, leave it out."
            )
        return seconds

    def max_rows(self) -> int | None:
        if "max_rows" not in self.given:
            return None
        digits = re.sub("(?<=[0-9])[_,](?=[0-9]{3}(?![0-9]))", "", self.word("max_rows", ""))
        if not re.fullmatch("[1-9][0-9]{0,17}", digits):
            raise self.refusal("max_rows", "Give a whole number from 1 up. For no limit, leave it out.")
        return int(digits)

    def roles(self, key: str) -> frozenset[str]:
        given = self.given.get(key, [])
        names = given.split(",") if isinstance(given, str) else given
        if not isinstance(names, list) or not all(isinstance(each, str) and each.strip() for each in names):
            raise self.refusal(key, "Give a list of role names.")
        return frozenset(each.strip() for each in names)


def _store(fields: _Fields) -> Store:
    kind = fields.choice("kind", list(VALUE_TYPES))
    store = Store(
        value_type=fields.choice("value_type", VALUE_TYPES[kind]),
        index=fields.index(kind),
        unlogged=fields.switch("unlogged", False),
        expires=fields.switch("expires", True),
        ttl=fields.ttl(),
        max_rows=fields.max_rows(),
        readers=fields.roles("readers") - fields.roles("writers"),
        writers=fields.roles("writers"),
        writable=fields.switch("writable", True),
        allow_publication=fields.switch("allow_publication", False),
    )
    if not store.expires and (store.ttl or store.max_rows):
        raise fields.refusal("ttl" if store.ttl else "max_rows", "That needs expiry: drop expires: false.")
    return store


def _entry(entry: object) -> tuple[TableName, Store | None]:
    name, given = named(entry, "Store", "pg_local_cache_kv_stores", _KEYS)
    if len(name.table.encode()) > MAX_NAME_BYTES:
        raise Failure(
            f"The name of store {name} is too long to name its functions by. Keep to {MAX_NAME_BYTES} bytes."
        )
    if _RESERVED_SCHEMA.fullmatch(name.schema):
        raise Failure(f"Store {name} is in a schema that is not for your tables. Choose another.")
    fields = _Fields(name, given)
    if fields.choice("state", ("present", "absent")) == "present":
        return name, _store(fields)
    if not fields.switch("confirm_drop", False):
        raise Failure(
            f"Store {name} has state absent, which drops its table and all its data. Confirm that with "
            "confirm_drop: true. To keep the data, take the store off the list instead."
        )
    return name, None


def parse(entries: Iterable[object]) -> StoreList:
    return by_name(entries, "Store", _entry)


def present(stores: StoreList) -> dict[TableName, Store]:
    return {name: store for name, store in stores.items() if store}


def swept(stores: StoreList) -> dict[TableName, Store]:
    return {name: store for name, store in present(stores).items() if store.expires}


def needs_sweep(stores: StoreList) -> bool:
    return bool(swept(stores))


def as_tables(stores: StoreList) -> TableList:
    """The attachments that the stores imply."""
    return {
        name: Options(store.writable, expiry_column=EXPIRY_COLUMN if store.expires else None)
        if store
        else None
        for name, store in stores.items()
    }


def with_stores(tables: TableList, stores: StoreList) -> TableList:
    """A table that has become a store may still be on the other list, by its bare name."""
    implied = as_tables(stores)
    raise_all(
        [
            f"Store {name} is also in pg_local_cache_tables, with other options. Take it off that list."
            for name, options in implied.items()
            if tables.get(name, options) not in (options, options and Options())
        ]
    )
    return {**tables, **implied}
