"""How one config differs from another, as they were written."""

import json
from collections.abc import Iterator
from typing import Any

from daybreak.record import Record


class Difference(Record):
    """One key's two values. None stands for a key that is not set."""

    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        before, after = self.before, self.after
        if self.key.startswith("features.") and all(isinstance(each, list | None) for each in (before, after)):
            added = [f"+{as_written(item)}" for item in after or [] if item not in (before or [])]
            dropped = [f"-{as_written(item)}" for item in before or [] if item not in (after or [])]
            return f"{self.key}: {' '.join([*added, *dropped]) or 'reordered'}"
        return f"{self.key}: {' -> '.join('default' if each is None else as_written(each) for each in (before, after))}"


def differences(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    """Walk two documents, and yield each innermost key whose values differ."""
    if before == after:
        return
    if all(isinstance(each, dict | None) for each in (before, after)):
        before, after = before or {}, after or {}
        for key in before | after:
            yield from differences(before.get(key), after.get(key), (*path, str(key)))
    elif _are_parallel_sections(before, after) and path[0] != "features":
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(pair[0], pair[1], (*path, str(index)))
    else:
        yield Difference(key=".".join(path), before=before, after=after)


def as_written(value: object) -> str:
    """Spell a value as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _are_parallel_sections(before: object, after: object) -> bool:
    """Tell whether both are equally long lists of sections, such as joins."""
    if not isinstance(before, list) or not isinstance(after, list):
        return False
    return len(before) == len(after) and all(isinstance(item, dict) for item in (*before, *after))
