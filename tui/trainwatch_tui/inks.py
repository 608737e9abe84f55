"""The styles of the current theme, by the names that charts and lists draw with."""

from functools import cache

from rich.style import Style
from textual.app import App
from textual.color import Color

from trainwatch_tui.themes import CURVES, DARK, LIGHT

_BASIC = {"ok": "green", "warning": "yellow", "critical": "red", "accent": "cyan"}
_BASIC_CURVES = ("blue", "magenta", "cyan", "green", "yellow", "red", "bright_blue", "bright_magenta")
_BASIC_SHADES = ("blue", "blue", "cyan", "default", "default", "yellow", "yellow", "red", "red", "red")
SHADE_COUNT = len(_BASIC_SHADES)


def has_few_colours(app: App[object]) -> bool:
    return bool(app.no_color or app.current_theme.ansi)


def inks_of(app: App[object]) -> dict[str, Style]:
    return _basic_inks() if has_few_colours(app) else _blended_inks(app.current_theme.dark)


@cache
def _basic_inks() -> dict[str, Style]:
    """For 16 colours or none, where blends would round to the background: weight does the work of brightness."""
    inks = {name: Style(dim=True) for name in ("quiet", "frame", "info", "abandoned", "plain-dim", "quiet-dim")}
    inks |= {"": Style(), "plain": Style(), "cursor": Style(), "strong": Style(bold=True)}
    inks |= {"selected": Style(reverse=True), "noted": Style(bold=True)}
    for name, colour in _BASIC.items():
        inks |= {name: Style(color=colour, bold=True), f"{name}-badge": Style(color=colour, bold=True, reverse=True)}
    for place, colour in enumerate(_BASIC_CURVES):
        inks |= {f"curve{place}": Style(color=colour, bold=True), f"curve{place}-dim": Style(color=colour, dim=True)}
    return inks | {f"shade{place}": Style(color=colour) for place, colour in enumerate(_BASIC_SHADES)}


@cache
def _blended_inks(dark: bool) -> dict[str, Style]:
    theme = DARK if dark else LIGHT
    paper = Color.parse(theme.background or "")

    def ink(colour: str | None, strength: float = 1, bold: bool = False) -> Style:
        return Style(color=paper.blend(Color.parse(colour or ""), strength).rich_color, bold=bold or None)

    quiet, frame = theme.variables["quiet"], theme.variables["frame"]
    inks = {
        "": Style(),
        "strong": Style(bold=True),
        "info": ink(quiet),
        "frame": ink(frame),
        "abandoned": ink(frame, 0.9),
    }
    inks |= {"cursor": ink(theme.foreground, 0.6), "noted": Style(bgcolor=ink(theme.panel).color)}
    inks["selected"] = Style(bgcolor=ink(theme.primary, 0.22).color, bold=True)
    for name, colour in {
        "ok": theme.success,
        "warning": theme.warning,
        "critical": theme.error,
        "accent": theme.accent,
    }.items():
        inks |= {
            name: ink(colour),
            f"{name}-badge": Style(color=paper.rich_color, bgcolor=ink(colour).color, bold=True),
        }
    curves = {f"curve{place}": colour for place, colour in enumerate(CURVES[dark])}
    for name, colour in {**curves, "plain": theme.foreground, "quiet": quiet}.items():
        inks |= {name: ink(colour), f"{name}-dim": ink(colour, 0.36)}
    shades = (
        *(ink(theme.primary, strength) for strength in (0.9, 0.55, 0.28)),
        ink(quiet, 0.2),
        *(ink(theme.warning, strength) for strength in (0.2, 0.45, 0.9)),
        *(ink(theme.error, strength) for strength in (0.7, 1, 1)),
    )
    return inks | {f"shade{place}": style for place, style in enumerate(shades)}
