"""Gives the text formats UTF-8. A log is taken to be that, unless it opens with the byte-order mark of UTF-16."""

import codecs

from trainwatch_core.sources.base import Source

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Utf8Text:
    """UTF-8 stays in the source until it is consumed. UTF-16 is converted as it comes, and waits here."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._is_at_start = True
        self._decoder: codecs.IncrementalDecoder | None = None
        self._converted = b""

    def of(self, data: bytes) -> bytes:
        """All the unconsumed text, given what the source has just shown."""
        if self._is_at_start and data.startswith(UTF16_MARKS):
            self._decoder = codecs.getincrementaldecoder("utf_16")("replace")
        if self._decoder is None:
            return data
        self._is_at_start = False
        self._source.consume(len(data))
        self._converted += self._decoder.decode(data).encode()
        return self._converted

    def consume(self, size: int) -> None:
        self._is_at_start = False
        if self._decoder is None:
            self._source.consume(size)
        else:
            self._converted = self._converted[size:]
