"""Our part of a Patroni cluster's dynamic configuration. Pure: it reads and changes nothing."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from . import preload
from .conffile import Assignment, Configuration
from .errors import Failure
from .settings import DEFAULT_SLOTS, PREFIX, SETTINGS, SLOTS, Target, as_text, cron_settings, slots_from

DCS = Path("Patroni's DCS")
RECORD_KEY, RECORD_VERSION = "pg_local_cache", 1
_CRON_SETTINGS = tuple(cron_settings(""))
_OURS = tuple(PREFIX + name for name in SETTINGS)
_EDITED = (preload.SETTING, *_CRON_SETTINGS, *_OURS)


@dataclass(frozen=True)
class Record:
    """What a rollback has to know. It is in the DCS, where it outlives any member; Patroni ignores it."""

    # Parameters that are not ours by name, and were not in the DCS before us.
    created: list[str] = field(default_factory=list)
    # Their max_worker_processes, and what we added to it. These outlast a rollback, as the sum does.
    base_slots: int = 0
    added_slots: int = 0

    @classmethod
    def of(cls, dynamic: Mapping[str, Any]) -> Record:
        fields = dict(dynamic.get(RECORD_KEY) or {"version": RECORD_VERSION})
        if fields.pop("version", None) != RECORD_VERSION:
            raise Failure(f"The key {RECORD_KEY} in {DCS} is from a newer release. Use that release.")
        record = cls(**fields)
        # Whoever lowers the value takes ours first.
        return replace(
            record, added_slots=max(0, min(record.added_slots, _slots(dynamic) - record.base_slots))
        )


def parameters_of(dynamic: Mapping[str, Any]) -> dict[str, Any]:
    return dict((dynamic.get("postgresql") or {}).get("parameters") or {})


def _texts(parameters: Mapping[str, Any]) -> dict[str, str]:
    return as_text({name.lower(): value for name, value in parameters.items() if value is not None})


def _slots(dynamic: Mapping[str, Any]) -> int:
    return slots_from(_texts(parameters_of(dynamic)).get(SLOTS, str(DEFAULT_SLOTS)))


@dataclass(frozen=True)
class DcsConfiguration(Configuration):
    """The files as Patroni will write them at the next start. Its last writing may be behind the DCS."""

    dynamic: Mapping[str, Any]
    local_source: Path

    @classmethod
    def over(
        cls, files: Configuration, dynamic: Mapping[str, Any], local: Mapping[str, Any], local_source: str
    ) -> DcsConfiguration:
        names = (*_EDITED, SLOTS) if Record.of(dynamic).added_slots else _EDITED
        # Patroni takes max_worker_processes from the DCS alone.
        layers = [(DCS, _texts(parameters_of(dynamic)), names), (Path(local_source), _texts(local), _EDITED)]
        written = [
            each for each in files.assignments if each.path != files.main_file or each.name not in names
        ]
        assignments = [
            *(each for each in written if each.path != files.auto_file),
            *(
                Assignment(name, texts[name], path)
                for path, texts, own in layers
                for name in own
                if name in texts
            ),
            *(each for each in written if each.path == files.auto_file),
        ]
        return cls(files.main_file, files.auto_file, files.texts, assignments, dynamic, Path(local_source))

    @property
    def settings_file(self) -> Path:
        return DCS

    @property
    def loaded_from(self) -> Path:
        return self.main_file

    def beating_ours(self) -> list[Assignment]:
        later = (each for each in self.assignments if each.path in (self.local_source, self.auto_file))
        return [each for each in later if each.name != SLOTS]

    @property
    def slots(self) -> int:
        return _slots(self.dynamic)

    def obstacles(self, is_adding: bool) -> list[str]:
        if is_adding:
            shadows = [each for each in self.beating_ours() if each.name == preload.SETTING]
            problem = f"which shadows {DCS}. Move the list to the DCS with patronictl edit-config"
        else:
            elsewhere = (each for each in self.assignments_of(preload.SETTING) if each.path != DCS)
            shadows = [each for each in elsewhere if preload.mentions_ours(each.value)]
            problem = f"and a rollback under Patroni changes only the DCS. Take {preload.LIBRARY} out there"
        return [
            f"{preload.SETTING} is set in {each.place}, {problem}, and reload Patroni." for each in shadows
        ]


@dataclass(frozen=True)
class Patch:
    """Parameters before and after, under the names that the DCS has for them. None is absence."""

    before: dict[str, Any]
    after: dict[str, Any]
    record: Record | None

    def body(self) -> dict[str, Any]:
        record = {"version": RECORD_VERSION, **asdict(self.record)} if self.record else None
        return {RECORD_KEY: record, **({"postgresql": {"parameters": self.after}} if self.after else {})}

    def diff(self) -> list[dict[str, str]]:
        def shown(values: Mapping[str, Any]) -> str:
            return "".join(
                f"{name}: {json.dumps(each)}\n" for name, each in values.items() if each is not None
            )

        sides = {"before": shown(self.before), "after": shown(self.after)}
        return [{**sides, "before_header": str(DCS), "after_header": str(DCS)}]


def patch_for(configuration: DcsConfiguration, target: Target, may_lower_slots: bool = False) -> Patch | None:
    parameters, record = parameters_of(configuration.dynamic), Record.of(configuration.dynamic)
    current, created = _texts(parameters), set(record.created)
    wanted: dict[str, str | None] = {PREFIX + name: (target.settings or {}).get(name) for name in SETTINGS}

    # A value in the DCS replaces the base file's, so the first one must carry that along.
    lower = [each for each in configuration.assignments_of(preload.SETTING) if each.path != DCS]
    base = next((each.value for each in reversed(lower) if each not in configuration.beating_ours()), "")
    old_list = current.get(preload.SETTING, base)
    new_list = preload.edited(old_list, target.settings is not None and target.is_loading, target.cron)
    if preload.SETTING in created and preload.paths(new_list) == preload.paths(base):
        wanted[preload.SETTING] = None
    elif new_list != old_list:
        wanted[preload.SETTING] = new_list
    if target.cron and not preload.has(old_list, preload.CRON):
        ours = cron_settings((target.settings or {})["database"])
        wanted.update({name: value for name, value in ours.items() if not configuration.winner(name)})
    elif target.cron is False:
        wanted.update({name: None for name in _CRON_SETTINGS if name in created})

    slots = int(target.slots or configuration.slots)
    slots = slots if may_lower_slots else max(slots, configuration.slots)
    if slots != configuration.slots:
        wanted[SLOTS] = None if SLOTS in created and slots == DEFAULT_SLOTS else str(slots)

    changes = {name: value for name, value in wanted.items() if value != current.get(name)}
    created |= {name for name in changes if name not in current and name not in _OURS}
    created -= {name for name, value in changes.items() if value is None}
    added = max(0, record.added_slots + slots - configuration.slots)
    kept = Record(
        sorted(created & {SLOTS} if target.settings is None else created),
        slots - added if added else 0,
        added,
    )
    new_record = kept if added or target.settings is not None else None
    if (
        not changes
        and (kept.created, added) == (record.created, record.added_slots)
        and (new_record or RECORD_KEY not in configuration.dynamic)
    ):
        return None
    spelling = {name.lower(): name for name in parameters}
    after = {
        spelling.get(name, name): int(value) if name == SLOTS and value else value
        for name, value in changes.items()
    }
    return Patch({name: parameters.get(name) for name in after}, after, new_record)
