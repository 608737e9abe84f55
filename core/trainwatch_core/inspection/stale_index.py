"""An index that is left from an older save into the same folder."""

from pathlib import Path

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.files import FileError, Stamp, as_mapping, read_json_object, reading
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.shards import SHARD_NAME, numbered_shards

_INDEX_SUFFIX = ".index.json"
_SAME_SAVE_NS = 60 * 10**9


def index_beside(weights: Path) -> list[Problem]:
    """transformers prefers a whole model.safetensors to an index, while other loaders follow the index."""
    index = weights.with_name(weights.name + _INDEX_SUFFIX)
    try:
        listed = _listed_in(index)
    except FileError:
        return []
    if not listed or weights in listed:
        return []
    message = (
        f"is of another save: it does not name {weights.name}. transformers will load that file, and loaders that "
        "follow the index will fail or load other weights. Delete whichever save is older."
    )
    return [Problem("warning", "stale_index", index.name, message)]


def other_save(index: Path) -> tuple[Problem | None, list[Path]]:
    """A whole set of shards that the index does not list, and what follows from it."""
    stem, _, suffix = index.name.removesuffix(_INDEX_SUFFIX).rpartition(".")
    with reading(index.parent):
        names = [SHARD_NAME.fullmatch(path.name) for path in sorted(index.parent.iterdir())]
    by_count = {
        name["count"]: name[0] for name in names if name and (name["stem"], name["suffix"]) == (stem, f".{suffix}")
    }
    sets = [numbered_shards(index.with_name(name)) for name in by_count.values()]
    sets = [shards for shards in sets if shards and all(shard.exists() for shard in shards)]
    listed = _listed_in(index)
    shards = next((shards for shards in sets if not listed.intersection(shards)), [])
    if not shards or not listed:
        return None, []
    these = f"{shards[0].name}{' and the rest of its set' * (len(shards) > 1)}"
    if not all(shard.exists() for shard in listed):
        message = (
            f"is left from an older save: it lists {plural(len(listed), 'shard')} that are not all here, and not "
            f"{these}, so the model will not load. Save it again into an empty folder."
        )
        return Problem("error", "stale_index", index.name, message), shards
    is_older = Stamp.of(index).modified_ns + _SAME_SAVE_NS < Stamp.of(shards[0]).modified_ns
    if is_older:
        message = (
            f"is older than {these} and does not list them, so the older weights will load. Delete the older save."
        )
        return Problem("warning", "stale_index", index.name, message), shards
    message = f"does not list {these}, which are of another save and will not be loaded"
    return Problem("info", "stale_index", index.name, message), shards


def _listed_in(index: Path) -> set[Path]:
    names = as_mapping(read_json_object(index).get("weight_map")).values()
    return {index.parent / name for name in set(map(str, names))}
