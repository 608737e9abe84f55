"""The text samples of a step, completed with what the run's metrics and settings say of them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trainwatch_core import names
from trainwatch_core.charts.ruler import Ruler
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.secrets import Masker
from trainwatch_core.common.text import number
from trainwatch_core.discovery.search import Search
from trainwatch_core.runs.keys import step_of
from trainwatch_core.samples.folders import SampleFolder
from trainwatch_core.samples.items import SampleSet, TextSample, grouped
from trainwatch_core.samples.library import SampleLibrary
from trainwatch_core.watch.config import Config
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.views import RunView

_NAMES_LISTED = 8
_HOW_TO_GET_SOME = "In TRL set log_completions=True, in verl trainer.rollout_data_dir, or call Recorder.samples()"


@dataclass(frozen=True)
class StepTexts:
    of: SampleSet
    step: int
    groups: Sequence[Sequence[TextSample]]  # by prompt; the best comes first, and the worst second
    cut_share: float | None = None  # as the metrics have it
    set_names: tuple[str, ...] = ()  # all that hold text

    def to_json(self) -> dict[str, object]:
        masker = Masker()
        samples = [
            {
                "prompt": masker.text(sample.prompt),
                "completion": masker.text(sample.completion),
                "reward": sample.reward,
                "rewards": dict(sample.rewards),
                "cut": sample.is_cut,
                "details": masker.settings(sample.details),
            }
            for group in self.groups
            for sample in group
        ]
        about = {"set": self.of.name, "sets": list(self.set_names), "steps": list(self.of.steps), "step": self.step}
        return {"schema": 1, **about, "samples": samples}


def read_samples(
    source: str,
    step: int | None = None,
    set_name: str | None = None,
    run_name: str | None = None,
    config: Config | None = None,
) -> StepTexts:
    """Those of the latest step, or of the nearest to `step`. Raises TrainwatchError if the source has none."""
    if not Path(source).exists():
        raise TrainwatchError(f"{source}: no such file or folder")
    run = _run_with_text(source, run_name, config or Config())
    sets = _text_sets(run)
    wanted = [own for own in sets if set_name in (None, own.name)]
    if not wanted:
        raise TrainwatchError(f"{source}: no samples named {set_name}; it has {_listed([own.name for own in sets])}")
    of = wanted[0]
    try:
        texts = texts_at(run, of, of.steps[of.place_nearest(step)])
    except TrainwatchError:
        if step is not None or len(of.steps) == 1:
            raise
        texts = texts_at(run, of, of.steps[-2])  # the trainer is still writing the last
    return replace(texts, set_names=tuple(own.name for own in sets))


def texts_at(run: RunView, of: SampleSet, step: int) -> StepTexts:
    samples = [sample for sample in run.samples.read(of, step) if isinstance(sample, TextSample)]
    cut_share = None if names.is_validation(of.name) else _value_at(run, run.roles.clipped_share, step)
    if cut_share in (0, 1):  # no trainer's table says which were cut, but then it is all or none
        samples = [replace(own, is_cut=bool(cut_share)) if own.is_cut is None else own for own in samples]
    weights = _weights(run)
    return StepTexts(of, step, grouped(_with_total(sample, weights) for sample in samples), cut_share)


def step_that_mentions(run: RunView, of: SampleSet, steps: Iterable[int], query: str) -> int | None:
    for step in steps:
        with suppress(TrainwatchError):
            if any(isinstance(own, TextSample) and own.mentions(query) for own in run.samples.read(of, step)):
                return step
    return None


def step_at(run: RunView, ruler: Ruler, place: float) -> int | None:
    """The step at a place on the charts' axis, which may be one of time."""
    series = max(run.metrics.values(), key=len, default=None)
    return step_of(int(series.keys[ruler.nearest(series, place)])) if series else None


def _value_at(run: RunView, metric: str | None, step: int) -> float | None:
    if (series := run.metrics.get(metric or "")) is None:
        return None
    values = series.values[step_of(series.keys) == step]
    return float(values[-1]) if len(values) else None


def _weights(run: RunView) -> dict[str, float]:
    """Of each part of the reward that the metrics name. TRL lists its weights in the order in which it logs them."""
    parts = [names.reward_part(metric) for metric in names.reward_parts(run.metrics, run.roles.reward)]
    stated = next((value for key, value in run.config.items() if key.rpartition("/")[2] == "reward_weights"), None)
    fits = isinstance(stated, list) and len(stated) == len(parts) and all(type(own) in (int, float) for own in stated)
    return dict(zip(parts, stated, strict=True)) if isinstance(stated, list) and fits else dict.fromkeys(parts, 1.0)


def _with_total(sample: TextSample, weights: dict[str, float]) -> TextSample:
    """TRL's table has no total, and holds other numbers beside the parts."""
    if sample.reward is not None or not sample.rewards:
        return sample
    parts = {name: value for name, value in sample.rewards.items() if name in weights} or sample.rewards
    others = {name: number(value) for name, value in sample.rewards.items() if name not in parts}
    total = sum(weights.get(name, 1) * value for name, value in parts.items())
    return replace(
        sample, reward=None if math.isnan(total) else total, rewards=parts, details={**sample.details, **others}
    )


def _run_with_text(source: str, run_name: str | None, config: Config) -> RunView:
    session = Session(config, following=False)
    session.open([source])
    try:
        runs = session.read_to_end().runs or _of_samples_alone(Path(source), config)
    finally:
        session.close()
    with_text = [run for run in runs if _text_sets(run)]
    if not with_text:
        has_others = any(run.samples.sets() for run in runs)
        hint = "Its images and histograms are in the dashboard's Samples tab" if has_others else _HOW_TO_GET_SOME
        raise TrainwatchError(f"{source}: no text samples were found. {hint}")
    wanted = [run for run in with_text if run_name in (None, run.name)]
    if len(wanted) != 1:
        raise TrainwatchError(f"{source}: name one run with --run: {_listed([run.name for run in with_text])}")
    return wanted[0]


def _of_samples_alone(folder: Path, config: Config) -> tuple[RunView, ...]:
    """They may have been copied without the log."""
    search, library = Search(config.reading, config.roles, following=False), SampleLibrary()
    search.plans([folder])
    search.close()
    library.stores = [SampleFolder(path, layout) for path, layout in search.sample_folders.items()]
    return (RunView(folder.name, str(folder), "", samples=library),)


def _text_sets(run: RunView) -> list[SampleSet]:
    return [own for own in run.samples.refreshed_sets() if own.kind == "text"]


def _listed(found: list[str]) -> str:
    return ", ".join(found[:_NAMES_LISTED]) + (", …" if len(found) > _NAMES_LISTED else "")
