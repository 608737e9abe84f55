"""A job's stacks, and where its ranks' time goes."""

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import sentence
from trainwatch_core.processes.frames import ACTIVITIES, Activity
from trainwatch_core.processes.profile import Profile, TimeSpent
from trainwatch_core.processes.stacks import JobStacks, StackGroup
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.table import Filler, Table, TableColumn
from trainwatch_tui.drawing.text import fit, literal, stacked, tail, widest, wrap

_MOST_GROUPS = 12
_MOST_PIDS = 4
_NOTABLE_SHARE = 0.3
_TITLES: dict[Activity, str] = {"communication": "comms", "checkpoint": "saving"}

_RankTime = tuple[int, TimeSpent]


def profile_lines(profile: Profile, layout: PageLayout) -> list[Cells]:
    heading = wrap(literal(sentence(profile.summary), "strong"), layout.width)
    times = _time_lines(profile, layout) if profile.spent else []
    return stacked(heading, times, stack_lines(profile.stacks, layout.width))


def stack_lines(stacks: JobStacks, width: int) -> list[Cells]:
    blocks = [_group_lines(group, stacks, width) for group in stacks.groups[:_MOST_GROUPS]]
    notes = [f"{more:,} more stacks are left out."] if (more := len(stacks.groups) - len(blocks)) else []
    notes += dict.fromkeys(f"Not every process was read: {each.problem}." for each in stacks.processes if each.problem)
    return stacked(*blocks, [line for note in notes for line in wrap(literal(note, "quiet"), width)])


def _group_lines(group: StackGroup, stacks: JobStacks, width: int) -> list[Cells]:
    is_suspect = bool(group.ranks) and group.ranks[0] in stacks.suspects
    pids = [str(process.pid) for process in group.processes]
    facts = f"  pid {', '.join(pids[:_MOST_PIDS])}{', …' * (len(pids) > _MOST_PIDS)}"
    facts += " · at work, and most often here" if group.is_moving else ""
    lines = wrap(literal(group.who, "strong warning" if is_suspect else "strong") + literal(facts, "quiet"), width)
    frames = group.shown_frames
    name_width = min(widest(frame.function for frame in frames), width // 2)
    for frame in frames:
        ink = "" if frame.is_own else "quiet"
        name = fit(literal(tail(frame.function, name_width), ink), name_width)
        place = literal(tail(f"{frame.file}:{frame.line}", max(1, width - name_width - 4)), ink or "accent")
        lines.append([*literal("  "), *name, *literal("  "), *place])
    return lines


def _time_lines(profile: Profile, layout: PageLayout) -> list[Cells]:
    def share(activity: Activity) -> TableColumn[_RankTime]:
        def cell(row: _RankTime) -> Cells:
            value = row[1].shares[activity]
            is_lost = activity in ("data", "checkpoint") and value >= _NOTABLE_SHARE
            return literal(f"{value:.0%}", "strong warning" if is_lost else "" if value else "quiet")

        title = _TITLES.get(activity, activity)
        return TableColumn(title, max(4, len(title)), cell, need=3)

    def hottest(width: int, row: _RankTime) -> Cells:
        return literal(f"{row[1].hottest_share:4.0%} ", "quiet") + literal(tail(str(row[1].hottest), width - 5))

    rank = TableColumn[_RankTime]("rank", 4, lambda row: str(row[0]))
    columns = [share(activity) for activity in ACTIVITIES]
    return list(Table(profile.ranks, rank, columns, layout, Filler("hottest line of your code", hottest)).lines())
