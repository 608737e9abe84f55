"""Finds the metrics in one line of console output.

A line is cut into numbers and the text between them. That text alone decides what each number means, so it is worked
out once for all the lines that one `print` call makes.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from trainwatch_core import names

_NUMBER = re.compile(
    r"(?<![\w.@])(?<![A-Za-z]-)([-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
    r"|[-+]?(?i:nan|inf(?:inity)?)\b(?! [a-z]+:))",
    re.ASCII,
)
_BEFORE_VALUE = re.compile(r"""(?:[\s:='"\[(]|\b(?:tensor|np\.float\d+|array)(?=\())*$""")
_NAME = re.compile(r"(?:[\w@%/.+#-]|\([^()]*\)|(?<=\S) (?=[\w(]))*$")
_NOISE = re.compile(r"^(?:(?:INFO|DEBUG|WARNING|ms|s|sec|[KMG]i?B|it/s|s/it|%|and|with|at|-)\s+)+")
_UNIT_AFTER = re.compile(r"\s*(%? ?[A-Za-z][\w/ ]*?)\s*(?:\||$)")
_STEP_WORDS = frozenset({"step", "steps", "iter", "iteration", "it", "itr", "update", "updates", "batch", "globalstep"})
_NOT_A_COUNTER = frozenset(
    {"per", "max", "total", "num", "warmup", "save", "log", "logging", "every", "accumulation", "ms", "s", "micro"}
    | {"time", "sec", "tokens", "samples", "size", "skipped", "decay"}
)
_SUMMARY_WORDS = frozenset({"final", "best", "wandb", "summary", "saving", "saved", "improved"})
_NOT_METRICS = frozenset({"cuda", "pid", "v_num", "on"})
_MOST_NUMBERS = 500
_LONGEST_NAME = 80


@dataclass
class Layout:
    """The place of each meaningful number among the numbers of a line."""

    metrics: dict[str, int] = field(default_factory=dict)
    averages: dict[str, int] = field(default_factory=dict)  # `Loss: 0.5 (0.6)`: the running mean follows the value
    step: int | None = None
    total: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    batch: int | None = None  # an unnamed counter, `[40/1251]`; its total is the next number
    evaluation: bool = False
    heads_epoch: bool = False  # `Epoch 3/50`, on a line of its own
    reports: bool = False  # whether such a line is a row of the log, and not prose or configuration


def read_line(line: str) -> tuple[Layout, list[str]]:
    parts = _NUMBER.split(line, _MOST_NUMBERS)
    return _lay_out(tuple(parts[::2])), parts[1::2]


def _name_before(text: str, follows_number: bool) -> str:
    if follows_number:
        text = re.sub(r"^[A-Za-z%][\w/%]*(?=[\s,|;)(])", "", text)  # the unit of the previous number
    text = text[-2 * _LONGEST_NAME :]
    lead_in = _BEFORE_VALUE.search(text)
    assert lead_in  # both patterns match the empty string
    found = _NAME.search(text, 0, lead_in.start())
    assert found
    name = _NOISE.sub("", found[0].rpartition(" - ")[2].strip(" -"))
    if "=" in lead_in[0] and " " in name:
        *before, last = name.split()
        qualified = names.is_validation(before[-1]) or before[-1].lower() in ("train", "grad", "learning", "lm")
        name = f"{before[-1]} {last}" if qualified else last
    return name if re.match(r"[^\W\d]", name) and not name.endswith(".") and len(name) <= _LONGEST_NAME else ""


def _counter_kind(name: str) -> str | None:
    parts = [word for word in names.words(name) if word != "train" and word not in names.VALIDATION_WORDS]
    if (
        not parts
        or (names.is_loss(name) and "_" in name)
        or (_NOT_A_COUNTER.intersection(parts) and parts != ["num", "updates"])
    ):
        return None
    if parts[-1] in ("epoch", "ep"):
        return "epoch"
    return "step" if parts[-1] in _STEP_WORDS or parts == ["iter", "num"] else None


@lru_cache(maxsize=1 << 12)
def _lay_out(texts: tuple[str, ...]) -> Layout:
    layout = Layout()
    previous = ""
    for place, text in enumerate(texts[:-1]):
        name = _name_before(text, place > 0)
        kind = _counter_kind(name)
        is_fraction = texts[place + 1].strip() in ("/", "of") and place + 2 < len(texts)
        if text.strip() in ("/", "of") and place:
            layout.total = place if layout.step == place - 1 else layout.total
            layout.epochs = place if layout.epoch == place - 1 else layout.epochs
        elif kind == "epoch" or (name.lower() == "train" and texts[place + 1].strip() == "["):
            layout.epoch = place if layout.epoch is None else layout.epoch
        elif kind == "step" and (layout.step is None or "global" in name.lower()):
            layout.step, layout.total = place, None
        elif is_fraction and not layout.metrics:
            layout.epoch = layout.batch if layout.epoch is None else layout.epoch  # `[3/5][50/1583]`
            layout.batch = place
        elif text.strip() == "(" and previous:
            layout.averages[previous] = place
        elif name.lower() in names.VALIDATION_WORDS and names.is_training_loss(previous):  # `loss train 2 valid 3`
            layout.metrics.setdefault(f"{name} loss", place)
        elif name and name not in _NOT_METRICS and not names.VALIDATION_WORDS.issuperset(names.words(name)):
            layout.metrics.setdefault(name, place)
        elif text.rstrip().endswith("|") and (unit := _UNIT_AFTER.match(texts[place + 1])):
            layout.metrics.setdefault(unit[1].strip("% "), place)
        previous = name if layout.metrics.get(name) == place else ""
    _judge(layout, texts)
    return layout


def _judge(layout: Layout, texts: tuple[str, ...]) -> None:
    first = min(layout.metrics.values(), default=0)
    first_name = next(iter(layout.metrics), "")
    heading = names.words(" ".join([*texts[:first], texts[first].rpartition(first_name or " ")[0]]))
    layout.evaluation = not names.VALIDATION_WORDS.isdisjoint(heading) and "train" not in heading
    # In `val Loss: 0.5 Acc: 0.9` the first name speaks for the rest.
    layout.evaluation |= (
        " " in first_name and names.is_validation(first_name) and not any(map(names.is_training_loss, layout.metrics))
    )
    layout.heads_epoch = layout.epoch is not None and not layout.metrics and not names.words(texts[-1])
    losses = [name for name in layout.metrics if names.is_loss(name)]
    if _SUMMARY_WORDS.intersection((*heading, *names.words(first_name))):
        layout.reports = False
    elif layout.step is not None or layout.epoch is not None or layout.batch is not None:
        opens_with_step = layout.step == 0 and len(names.words(texts[0])) == 1 and bool(layout.metrics)
        assigned = all(texts[place].rstrip().endswith((":", "=")) for place in layout.metrics.values())
        layout.reports = (
            bool(losses)
            or any(map(names.is_gradient_norm, layout.metrics))
            or (
                (opens_with_step or (layout.evaluation and layout.batch is not None))
                and assigned
                and bool(layout.metrics)
            )
        )
    elif len(layout.metrics) > 1:
        layout.reports = any(map(names.is_whole_loss, losses)) or (bool(losses) and "it/s" in "".join(texts))
    else:  # a lone pair may well be configuration or source code
        layout.reports = (
            any(map(names.is_whole_loss, losses)) and not texts[0].startswith("  ") and " = " not in texts[0]
        )
