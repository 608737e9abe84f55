"""Folders that tools fill, and no job writes to: Python environments and caches."""

from collections.abc import Collection

_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules", "__pycache__"})
_HUB_PREFIXES = ("models--", "datasets--", "spaces--")
_HUB_PARTS = frozenset({"blobs", "snapshots", "refs"})


def is_environment_or_cache(name: str, entry_names: Collection[str]) -> bool:
    is_of_the_hub = name.startswith(_HUB_PREFIXES) and not _HUB_PARTS.isdisjoint(entry_names)
    return is_of_the_hub or name in _PACKAGE_FOLDERS or not _MARKERS.isdisjoint(entry_names)
