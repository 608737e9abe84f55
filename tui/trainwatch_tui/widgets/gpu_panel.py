"""The GPUs of this machine."""

from collections.abc import Sequence

from trainwatch_core.charts.columns import SPARKS
from trainwatch_core.charts.raster import Cells
from trainwatch_core.watch.gpus import GpuReading, MigInstance
from trainwatch_tui.drawing.text import fitted
from trainwatch_tui.widgets.canvas import Canvas


class GpuPanel(Canvas):
    DEFAULT_CLASSES = "framed"

    @property
    def history(self) -> Sequence[tuple[GpuReading, ...]]:
        return self.state.gpu_history

    def rows_wanted(self, room: int) -> int:
        """Four rows a device where there is room, and else one."""
        devices = len(self.history[-1])
        return (4 * devices if 4 * devices + self._instances <= room else devices) + self._instances

    @property
    def _instances(self) -> int:
        return sum(len(reading.instances) for reading in self.history[-1]) if self.history else 0

    def draw(self, width: int, height: int) -> list[Cells]:
        latest = self.history[-1] if self.history else ()
        names = {reading.name for reading in latest}
        name = names.pop() if len(names) == 1 else None
        self.frame([("GPU", "strong"), (f" {name.removeprefix('NVIDIA ')}" if name else "", "quiet")])
        layout = self._in_full if height >= 4 * len(latest) + self._instances else self._in_brief
        rows = []
        for place, reading in enumerate(latest):
            rows += [*layout(place, width), *(_instance_line(instance, width) for instance in reading.instances)]
        return rows

    def _spark(self, place: int, field: str, ceiling: float | None, width: int) -> tuple[str, str]:
        values = [getattr(readings[place], field) for readings in self.history if place < len(readings)]
        marks = [
            " " if value is None or not ceiling else SPARKS[min(len(SPARKS) - 1, int(len(SPARKS) * value / ceiling))]
            for value in values
        ]
        return "".join(marks[-width:] if width > 0 else []).rjust(width), "accent"

    def _figures(self, reading: GpuReading) -> tuple[str, str, str, str]:
        return (
            f"{_or_unknown(reading.utilisation)}%",
            _memory(reading),
            f"{_or_unknown(reading.temperature)}°C",
            f"{_or_unknown(reading.power)} W",
        )

    def _in_full(self, place: int, width: int) -> list[Cells]:
        reading = self.history[-1][place]
        fields = (("load", "utilisation", 100), ("memory", "memory_used", reading.memory_total))
        fields += (("temp", "temperature", 100), ("power", "power", reading.power_limit))  # type: ignore[assignment]
        rows = [
            [
                (f"{reading.index if label == 'load' else '':<2}", "strong"),
                (f"{label:<7}", "quiet"),
                self._spark(place, field, ceiling, width - 20),
                (figure.rjust(11), ""),
            ]
            for (label, field, ceiling), figure in zip(fields, self._figures(reading), strict=True)
        ]
        if reading.throttling:
            rows[3][2] = fitted("▲ " + ", ".join(reading.throttling), width - 20), "warning"
        return rows

    def _in_brief(self, place: int, width: int) -> list[Cells]:
        reading = self.history[-1][place]
        load, *rest = (figure.replace(" ", "").replace("GB", "G").replace("C", "") for figure in self._figures(reading))
        figures = f"{load:>4} {' '.join(rest)}"
        spark = self._spark(place, "utilisation", 100, width - len(figures) - 3)
        return [[(f"{reading.index:<2}", "strong"), spark, (figures, ""), ("▲" * bool(reading.throttling), "warning")]]


def _memory(of: GpuReading | MigInstance) -> str:
    used, total = (None if amount is None else amount / 2**30 for amount in (of.memory_used, of.memory_total))
    return f"{_or_unknown(used)}/{_or_unknown(total)} GB"


def _instance_line(instance: MigInstance, width: int) -> Cells:
    label = f"  MIG {instance.index} {instance.profile or ''}"
    return [(fitted(label, width - 11), "quiet"), (_memory(instance).rjust(11), "")]


def _or_unknown(value: float | None) -> str:
    return "?" if value is None else f"{value:.0f}"
