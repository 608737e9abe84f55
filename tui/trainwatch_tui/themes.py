"""The dark and the light theme. Widgets take every colour from here, through theme variables."""

from dataclasses import replace

from textual.theme import BUILTIN_THEMES, Theme

_BASIC_VARIABLES = {"frame": "ansi_bright_black", "quiet": "ansi_default"}

DARK = Theme(
    name="trainwatch-dark",
    dark=True,
    primary="#5fafff",
    secondary="#d787ff",
    accent="#5fd7d7",
    success="#5fd787",
    warning="#ffd75f",
    error="#ff5f5f",
    foreground="#d8dee9",
    background="#10141c",
    surface="#10141c",
    panel="#1e2533",
    variables={"frame": "#55617a", "quiet": "#8b96ab"},
)
LIGHT = Theme(
    name="trainwatch-light",
    dark=False,
    primary="#005fd7",
    secondary="#af00af",
    accent="#00818f",
    success="#00803c",
    warning="#a66300",
    error="#d70000",
    foreground="#1c2330",
    background="#fcfcfd",
    surface="#fcfcfd",
    panel="#e6eaf1",
    variables={"frame": "#98a2b5", "quiet": "#5d687c"},
)

# By whether the theme is dark. The first two are the loss and the validation loss; overlaid runs take them in turn.
CURVES = {
    True: ("#5fafff", "#d787ff", "#5fd7d7", "#ffaf5f", "#87d75f", "#ff87af", "#d7d787", "#8787ff"),
    False: ("#005fd7", "#af00af", "#00818f", "#c75f00", "#3a8700", "#d7005f", "#7a7000", "#5f3fd7"),
}


def for_terminal(colour_system: str | None, no_colour: bool) -> tuple[Theme, Theme]:
    """The dark and the light theme. With 16 colours or none, both are the terminal's own palette."""
    if colour_system not in ("standard", "windows") and not no_colour:
        return DARK, LIGHT
    dark, light = (
        replace(theme, name=f"trainwatch-{theme.name}", variables=theme.variables | _BASIC_VARIABLES)
        for theme in (BUILTIN_THEMES["ansi-dark"], BUILTIN_THEMES["ansi-light"])
    )
    return dark, light
