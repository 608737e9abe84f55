"""Turns a request into a scene, for one run."""

from dataclasses import replace

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.samples.items import SampleSet
from trainwatch_core.watch.views import RunView
from trainwatch_tui.drawing.text import literal, wrap
from trainwatch_tui.samples.histogram_scene import HistogramScenes
from trainwatch_tui.samples.image_scene import ImageScenes
from trainwatch_tui.samples.scene import Scene, SceneRequest
from trainwatch_tui.samples.text_scene import TextScenes


class Scenes:
    """It remembers what it has read lately, so only one thread at a time may use it."""

    def __init__(self) -> None:
        self._sets: list[SampleSet] = []
        self._text, self._images, self._histograms = TextScenes(), ImageScenes(), HistogramScenes()

    def scene(self, run: RunView, request: SceneRequest, looks_again: bool) -> Scene:
        if looks_again or not self._sets:
            self._sets = run.samples.refreshed_sets()
        histograms = [own for own in self._sets if own.kind == "histogram"]
        topics = [own for own in self._sets if own.kind != "histogram"]
        topics += [histograms[min(request.entry, len(histograms) - 1)]] if histograms else []
        if not topics:
            return Scene(lines=[literal("No samples have been written yet.", "quiet")])
        of = topics[request.topic % len(topics)]
        place = of.place_nearest(request.step)
        try:
            if of.kind == "histogram":
                scene = self._histograms.scene(run, histograms, of, place, request)
            else:
                scene = (self._text if of.kind == "text" else self._images).scene(run, of, place, request)
        except TrainwatchError as error:
            scene = Scene(title=literal(of.name, "strong"), lines=wrap(literal(str(error), "warning"), request.width))
        return replace(scene, of=of, step=of.steps[place], topics=len(topics))
