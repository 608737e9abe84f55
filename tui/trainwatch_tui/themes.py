"""The dark and the light theme. Widgets take every colour from here, through theme variables."""

from textual.theme import Theme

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
    variables={"frame": "#55617a", "quiet": "#8b96ab", "footer-key-foreground": "#5fafff"},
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
    variables={"frame": "#98a2b5", "quiet": "#5d687c", "footer-key-foreground": "#005fd7"},
)
