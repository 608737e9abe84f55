"""How the user wants tokens counted."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainwatch_core.common.errors import TrainwatchError

if TYPE_CHECKING:  # the dashboard holds these options from its start, and must not wait for the readers
    from trainwatch_core.inspection.tables.table import TableReport


@dataclass(frozen=True)
class TokenOptions:
    tokenizer: str | None = None  # a folder, or a model's name
    max_tokens: int | None = None  # where training would cut a row off

    def check_use_on(self, report: "TableReport") -> None:
        is_tokenized = report.shape and report.shape.token_columns
        if self.max_tokens and not self.tokenizer and not is_tokenized:
            raise TrainwatchError("--max-tokens needs --tokenizer, a folder or a model's name")
        if self.tokenizer and not report.shape:
            cause = "has no conversations, prompts with replies, text or input_ids to count tokens in"
            raise TrainwatchError(f"{report.path}: {cause}")

    def usable_on(self, report: "TableReport") -> "TokenOptions":
        """For one who browses many files with the same options."""
        return self if report.shape and (self.tokenizer or report.shape.token_columns) else NO_TOKENS


NO_TOKENS = TokenOptions()
