"""What the Samples tab asks for, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainwatch_core.charts.raster import Cells
from trainwatch_core.samples.items import SampleSet


@dataclass(frozen=True)
class SceneRequest:
    topic: int = 0  # each set of texts or images is one, and all the histograms are another
    step: int | None = None  # None is the latest
    entry: int = 0  # in the list: a prompt, or a histogram's name
    query: str = ""
    is_beside_early: bool = False
    width: int = 80
    height: int = 24
    has_few_colours: bool = False
    has_graphics: bool = False


@dataclass(frozen=True, eq=False)
class Scene:
    of: SampleSet | None = None
    step: int | None = None
    list_title: str = ""
    entries: Sequence[tuple[str, Cells]] = ()  # a label, and what stands at the right of it
    title: Cells = field(default_factory=list)
    lines: Sequence[Cells] = ()
    uploads: tuple[str, ...] = ()  # images for the terminal, which the lines refer to
    topics: int = 1
