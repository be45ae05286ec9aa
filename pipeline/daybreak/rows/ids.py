"""One spelling for each id, whatever type or tool it has passed through."""

import re
import uuid
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.rows.lists import from_lengths, is_list, list_lengths

ZERO_FRACTION = r"^(0|-?[1-9]\d*)\.0+$|^(0)E-\d+$", r"\1\2"
"""A pattern for 7.0, and what rewrites it as 7."""
_WHOLE = r"^(-?(0|[1-9]\d*)(\.0+)?|0E-\d+)$"
_HEX_PAIRS = np.array([f"{byte:02x}" for byte in range(256)], "S2")


def characters_in(text: pa.Array | pa.ChunkedArray, characters: Iterable[str]) -> set[str]:
    """Find which of the characters text may have. A scan of its bytes costs a hundredth of a test of each value."""
    found, wanted = set[str](), set(characters)
    for chunk in filter(len, text.chunks if isinstance(text, pa.ChunkedArray) else [text]):
        _, offsets, data = chunk.buffers()
        ends = np.frombuffer(offsets, "i8" if chunk.type == pa.large_string() else "i4", chunk.offset + len(chunk) + 1)
        written = bytes((data or b"")[ends[chunk.offset] : ends[-1]])
        found |= {character for character in wanted if character.encode() in written}
    return found


def without_zero_fractions(ids: pa.Array) -> pa.Array:
    """Spell 7.0 as 7. Decimal types write zero as 0E-9."""
    if not pc.match_substring(ids, ".").true_count and not pc.starts_with(ids, "0E-").true_count:
        return ids
    return pc.replace_substring_regex(ids, *ZERO_FRACTION)


def without_float_spellings(ids: pa.Array) -> pa.Array:
    """Undo what pandas does to integer ids beside a missing one. Among versions such as 1.1, 1.0 stays as it is."""
    if is_list(ids.type):
        return from_lengths(list_lengths(ids), without_float_spellings(ids.flatten()), ids.is_null())
    if not characters_in(ids, ".") or not pc.ends_with(ids, "0").true_count:
        return ids
    others = ids.filter(pc.invert(pc.match_substring_regex(ids, _WHOLE)))
    return ids if has_fractions(others) else without_zero_fractions(ids)


def has_fractions(ids: pa.Array | pa.ChunkedArray) -> bool:
    """Tell whether any id has a point between digits, as 1.1 has."""
    return bool(characters_in(ids, ".") and pc.any(pc.match_substring_regex(ids, r"\d\.\d")).as_py())


def uuid_text(ids: pa.Array) -> pa.Array:
    """Spell UUIDs as callers send them: in lower case, with hyphens."""
    raw = ids.storage
    octets = np.frombuffer(raw.buffers()[1], np.uint8, 16 * len(raw), 16 * raw.offset).reshape(-1, 16)
    text = np.insert(_HEX_PAIRS[octets].view(np.uint8), [8, 12, 16, 20], ord("-"), axis=1)
    spelled = pa.array(np.ascontiguousarray(text).view("S36").ravel(), pa.binary(), mask=np.asarray(raw.is_null()))
    return spelled.cast(pa.string())


def plain_spellings(ids: pa.Array) -> pa.Array:
    """Spell ids alike whether they were read by format 1, as 7.0 or a UUID's escaped bytes, or by a later one."""
    ids = without_zero_fractions(ids)
    has_bytes = pc.match_substring(ids, "\\x").true_count
    return pa.array([each and _unescaped_uuid(each) for each in ids.to_pylist()], ids.type) if has_bytes else ids


def former_spellings(held: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Find the ids that a vocabulary holds, but not under their plain spelling.

    Each has its `value` in clean rows and the spelling that is `held`, under which it keeps its row.
    """
    held = pa.chunked_array([held] if isinstance(held, pa.Array) else held)
    odd = held if characters_in(held, ".E\\") else held[:0]
    odd = odd.filter(pc.match_substring_regex(odd, r"^-?\d+\.0+$|^0E-\d+$|\\x[89a-f]")).combine_chunks()
    values = plain_spellings(odd)
    pairs = pa.table({"value": values, "held": odd})
    if not len(pairs):
        return pairs
    pairs = pairs.filter(pc.invert(pc.is_in(values, held))).group_by("value", use_threads=False)
    return pairs.aggregate([("held", "first")]).select(["value", "held_first"]).rename_columns(["value", "held"])


def respelled(ids: pa.Array | pa.ChunkedArray, former: pa.Table) -> pa.Array | pa.ChunkedArray:
    """Spell ids, or lists of them, as a vocabulary holds them. `former` is what `former_spellings` found in it."""
    if not len(former):
        return ids
    if is_list(ids.type):
        lists = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
        return from_lengths(list_lengths(lists), respelled(lists.flatten(), former), lists.is_null())
    held = former["held"].combine_chunks().cast(ids.type)
    return pc.coalesce(held.take(pc.index_in(ids, former["value"].cast(ids.type))), ids)


def _unescaped_uuid(text: str) -> str:
    if "\\x" not in text:
        return text
    octets = re.sub(rb"\\x([89a-f][0-9a-f])", lambda found: bytes([int(found[1], 16)]), text.encode())
    return str(uuid.UUID(bytes=octets)) if len(octets) == 16 else text
