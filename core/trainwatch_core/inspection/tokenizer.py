"""Text to token ids, through either generation of the `tokenizers` library: transformers needs 0.2x, and 1.x is new."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.files import first_line

_HUB_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "*chat_template*"]


class EncodedText(Protocol):
    """What both generations give. 1.x has no offsets."""

    @property
    def ids(self) -> list[int]: ...

    def __len__(self) -> int: ...


class Encoder(Protocol):
    def __call__(self, texts: list[str], /, *, add_special_tokens: bool) -> Sequence[EncodedText]: ...


@dataclass(frozen=True)
class LoadedTokenizer:
    encode: Encoder
    decode: Callable[[list[int]], str]  # with the special tokens
    added_tokens: dict[str, bool]  # and whether each is special


def load_encoder(path_or_name: str) -> Encoder:
    return load_tokenizer(tokenizer_file(path_or_name)).encode


def tokenizer_file(path_or_name: str) -> Path:
    """Of a tokenizer.json, its folder or a model on the Hub, whose few files about its tokenizer are then fetched."""
    path = Path(path_or_name).expanduser()
    if not path.exists() and not path_or_name.startswith((".", "/", "~")):
        path = _downloaded(path_or_name)
    file = path / "tokenizer.json" if path.is_dir() else path
    if not file.exists():
        raise TrainwatchError(f"{file}: does not exist")
    return file


def _downloaded(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(snapshot_download(name, allow_patterns=_HUB_FILES))
    except Exception as error:  # those of its HTTP library too
        raise TrainwatchError(f"{name}: is no folder, and could not be fetched: {first_line(error)}") from error


def load_tokenizer(file: Path) -> LoadedTokenizer:
    """It neither truncates nor pads."""
    from tokenizers import Tokenizer

    try:
        tokenizer: Any = Tokenizer.from_file(str(file))
        if hasattr(tokenizer, "compile"):  # 1.x
            tokenizer.truncation = tokenizer.padding = None
            tokenizer = tokenizer.compile()
            encode, added = tokenizer.encode_batch, tokenizer.added_tokens
        else:
            tokenizer.no_truncation()
            tokenizer.no_padding()
            encode, added = tokenizer.encode_batch_fast, tokenizer.get_added_tokens_decoder()
    except Exception as error:  # the library raises nothing narrower
        raise TrainwatchError(f"{file}: no tokenizer could be loaded: {first_line(error)}") from error
    is_special = {token.content: token.special for token in added.values()}
    return LoadedTokenizer(encode, partial(tokenizer.decode, skip_special_tokens=False), is_special)
