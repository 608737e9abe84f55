"""A caller's completions, rewards and images. They are copied at once, and converted on another thread."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

_CHANNELS = (1, 3, 4)
_SMALL_VALUE_BYTES = 50


def snapshot_of(value: Any) -> Any:
    """The trainer may reuse its buffers. A tensor is copied on its own device, so nothing waits."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if hasattr(value, "detach"):
        return value.detach().clone()
    if isinstance(value, Mapping):
        return {str(key): snapshot_of(item) for key, item in value.items()}
    if _is_picture(value) or hasattr(value, "ndim"):
        return value.copy()
    return [snapshot_of(item) for item in value] if isinstance(value, Iterable) else str(value)


def size_of(value: Any) -> int:
    """In bytes, roughly."""
    if isinstance(value, dict | list):
        return sum(map(size_of, value.values() if isinstance(value, dict) else value))
    if _is_picture(value):
        return int(4 * value.width * value.height)
    return len(value) if isinstance(value, str) else int(getattr(value, "nbytes", _SMALL_VALUE_BYTES))


def rows_of(prompts: Any, completions: Any, rewards: Any, cut: Any) -> list[dict[str, object]]:
    """Fewer prompts than completions each stand for as many completions in a row."""
    prompts, completions = _listed(prompts), _listed(completions)
    if not prompts or len(completions) % len(prompts):
        raise ValueError(f"{len(completions)} completions do not divide among {len(prompts)} prompts")
    each = len(completions) // len(prompts)
    rows: list[dict[str, Any]] = [
        {"prompt": prompts[number // each], "completion": completion} for number, completion in enumerate(completions)
    ]
    parts = rewards if isinstance(rewards, dict) else {}
    for name, values in {"reward": None if parts else rewards, "cut": cut}.items():
        for row, value in zip(rows, _numbers(values), strict=True) if values is not None else ():
            row[name] = value
    for name, values in parts.items():
        for row, value in zip(rows, _numbers(values), strict=True):
            row.setdefault("rewards", {})[name] = value
    return rows


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return "[image]" if _is_picture(value) else value.tolist() if hasattr(value, "tolist") else value


def _listed(values: Any) -> list[Any]:
    """A list of messages is one conversation."""
    values = _plain(values)
    is_many = isinstance(values, list) and not (values and isinstance(values[0], dict))
    return values if is_many else [values]


def _numbers(values: Any) -> list[Any]:
    """They may come as a row for each prompt."""
    values = _plain(values)
    return [number for item in values for number in _numbers(item)] if isinstance(values, list) else [values]


def images_in(images: Any) -> list[Any]:
    shape = list(getattr(images, "shape", ()))
    is_one = len(shape) == 2 or (len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS))
    return [images] if is_one or _is_picture(images) else list(images)


def picture_of(image: Any) -> "Image":
    """Floats run from 0 to 1, or from -1 if any is clearly negative, or to 255 if any is far above 1."""
    import numpy as np
    from PIL.Image import fromarray

    if _is_picture(image):
        picture: Image = image.convert("RGBA" if "A" in image.mode else "RGB")
        return picture
    if hasattr(image, "detach"):
        image = (image.float() if image.is_floating_point() else image).cpu().numpy()
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[0] in _CHANNELS and pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype.kind in "fb":
        pixels = np.nan_to_num(pixels.astype(np.float32))
        low, high = (0, 255) if pixels.max() > 16 else (-1, 1) if pixels.min() < -0.25 else (0, 1)
        pixels = np.rint((pixels - low) / (high - low) * 255)
    pixels = pixels.clip(0, 255).astype(np.uint8)
    return fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _is_picture(value: Any) -> bool:
    """One of Pillow's, told without importing it."""
    return hasattr(value, "getbands")
