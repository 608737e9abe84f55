"""A run's first and latest samples, for a report that asks for them."""

import base64
from dataclasses import dataclass, field

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.secrets import masked_text
from trainwatch_core.samples.items import ImageSample, SampleSet, TextSample
from trainwatch_core.samples.pictures import picture_within
from trainwatch_core.watch.run_samples import texts_at
from trainwatch_core.watch.views import RunView

_SETS, _PROMPTS, _COMPLETIONS, _IMAGES = 3, 3, 4, 4
_LONGEST_TEXT = 2_000
_IMAGE_SIDE = 256


@dataclass
class SampleColumn:
    """Those of one step."""

    title: str
    groups: list[tuple[str, list[tuple[TextSample, str]]]] = field(default_factory=list)  # each text is cut short
    images: list[tuple[str, str]] = field(default_factory=list)  # a caption, and a data URL
    problem: str = ""


def sample_pages(run: RunView) -> list[tuple[str, list[SampleColumn]]]:
    sets = [own for own in run.samples.refreshed_sets() if own.kind != "histogram"][:_SETS]
    return [(of.name, [_column(run, of, step) for step in sorted({of.steps[0], of.steps[-1]})]) for of in sets]


def _column(run: RunView, of: SampleSet, step: int) -> SampleColumn:
    column = SampleColumn(f"{'Epoch' if of.counts_epochs else 'Step'} {step:,}")
    try:
        if of.kind == "text":
            for group in texts_at(run, of, step).groups[:_PROMPTS]:
                completions = [(sample, _cut_short(sample.completion)) for sample in group[:_COMPLETIONS]]
                column.groups.append((_cut_short(group[0].prompt), completions))
        else:
            images = [own for own in run.samples.read(of, step) if isinstance(own, ImageSample)]
            column.images += map(_embedded, images[:_IMAGES])
    except TrainwatchError as error:
        column.problem = str(error)
    return column


def _cut_short(text: str) -> str:
    text = masked_text(text)  # first, as half a secret is no longer known as one
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT // 2]} […] {text[-_LONGEST_TEXT // 2 :]}"


def _embedded(image: ImageSample) -> tuple[str, str]:
    picture = picture_within(image, _IMAGE_SIDE, _IMAGE_SIDE)
    return _cut_short(picture.caption), "data:image/jpeg;base64," + base64.b64encode(picture.encoded("jpeg")).decode()
