"""`--tokenizer` and `--max-tokens`, for `inspect` and the Files tab."""

import argparse

from trainwatch_core.inspection.training_text.token_options import TokenOptions
from trainwatch_tui.commands.numbers import whole_from


def add_token_options(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--tokenizer", metavar="PATH_OR_NAME", help="see rows as the trainer will: a folder, or a model on the Hub"
    )
    group.add_argument("--max-tokens", type=whole_from(1), metavar="N", help="show what this limit would cut")


def token_options(arguments: argparse.Namespace) -> TokenOptions:
    return TokenOptions(arguments.tokenizer, arguments.max_tokens)
