"""Text to token ids, through either generation of the `tokenizers` library: transformers needs 0.2x, and 1.x is new."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, cast

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.files import first_line


class EncodedText(Protocol):
    """What both generations give. 1.x has no offsets."""

    @property
    def ids(self) -> list[int]: ...

    def __len__(self) -> int: ...


class Encoder(Protocol):
    def __call__(self, texts: list[str], /, *, add_special_tokens: bool) -> Sequence[EncodedText]: ...


def load_encoder(path_or_name: str) -> Encoder:
    """From a tokenizer.json, its folder or a model on the Hub. It neither truncates nor pads."""
    from tokenizers import Tokenizer

    path = Path(path_or_name).expanduser()
    file = path / "tokenizer.json" if path.is_dir() else path
    if not file.exists() and (path.is_dir() or path_or_name.startswith((".", "/", "~"))):
        raise TrainwatchError(f"{file}: does not exist")
    try:
        return _encoder_of(Tokenizer.from_file(str(file)) if file.exists() else Tokenizer.from_pretrained(path_or_name))
    except Exception as error:  # the library raises nothing narrower
        raise TrainwatchError(f"{path_or_name}: no tokenizer could be loaded: {first_line(error)}") from error


def _encoder_of(tokenizer: Any) -> Encoder:
    if hasattr(tokenizer, "compile"):  # 1.x
        tokenizer.truncation = tokenizer.padding = None
        return cast(Encoder, tokenizer.compile().encode_batch)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return cast(Encoder, tokenizer.encode_batch_fast)
