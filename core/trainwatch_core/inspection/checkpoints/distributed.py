"""A folder that torch.distributed.checkpoint wrote, as FSDP, torchtitan and Megatron's torch_dist format do.

Each rank writes archives end to end into a `.distcp` file. `.metadata` comes last, and says where each one lies.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from trainwatch_core.inspection.files import FileError, Stamp, reading
from trainwatch_core.inspection.inert_pickle import load_inert
from trainwatch_core.inspection.safetensors_file import truncation
from trainwatch_core.inspection.tensors import Tensor
from trainwatch_core.inspection.torch_archive import read_archive
from trainwatch_core.inspection.torch_zip import Extent


class _StoredItem(NamedTuple):
    name: str
    file: str
    extent: Extent
    is_tensor: bool
    is_encoded: bool


def distributed_tensors(metadata: Path) -> Iterator[Tensor]:
    """Every rank's part of every tensor. Raises FileError."""
    items = sorted(_items_in(metadata), key=lambda item: (item.file, item.extent))
    for name, wanted in {item.file: sum(item.extent) for item in items}.items():
        path = metadata.parent / name
        if not path.exists():
            raise FileError(path, "is missing", "missing_shard")
        if (present := Stamp.of(path).size) < wanted:
            raise FileError(path, truncation(path, present, wanted).message, "truncated")
    for item in items:
        path = metadata.parent / item.file
        if item.is_encoded:
            raise FileError(path, "is compressed, or encoded in another way", "not_opened")
        if item.is_tensor:
            yield from (replace(part, name=item.name) for part in read_archive(path, item.extent).tensors.values())


def _items_in(metadata: Path) -> list[_StoredItem]:
    with reading(metadata), metadata.open("rb") as file:
        try:
            content: Any = load_inert(file)
            kinds = content.state["state_dict_metadata"]
            return [
                _StoredItem(
                    name=index.state["fqn"],
                    file=str(place.state["relative_path"]),
                    extent=Extent(int(place.state["offset"]), int(place.state["length"])),
                    is_tensor=kinds[index.state["fqn"]].maker == "TensorStorageMetadata",
                    is_encoded=bool(place.state.get("transform_descriptors")),
                )
                for index, place in content.state["storage_data"].items()
            ]
        except (TypeError, AttributeError) as error:
            raise FileError(metadata, "is of a version that cannot be read", "not_opened") from error
        except Exception as error:  # a damaged pickle fails in any way at all
            raise FileError(metadata, "is cut short or broken") from error
