"""One training run: its ranks, their merged series, and which metric plays which part."""

from trainwatch_core import limits, names
from trainwatch_core.errors import TrainwatchError
from trainwatch_core.names import Roles
from trainwatch_core.runs.ranks import Merged, without_placeholders
from trainwatch_core.runs.series import Series
from trainwatch_core.runs.track import Mark, Track

_SEVERITY_OF_ENDINGS = ("finish", "stop", "crash")


class Run:
    def __init__(self, chosen_roles: Roles) -> None:
        self.tracks: dict[int, Track] = {}
        self.series: dict[str, Series] = {}
        self.merged: dict[str, Merged] = {}
        self.roles = Roles()
        self._chosen_roles = chosen_roles

    def track(self, rank: int) -> Track:
        if rank not in self.tracks:
            if len(self.tracks) >= limits.RANKS:
                raise TrainwatchError(f"more than the limit of {limits.RANKS:,} ranks")
            self.tracks[rank] = Track()
        return self.tracks[rank]

    @property
    def measuring(self) -> dict[int, Track]:
        return {rank: track for rank, track in sorted(self.tracks.items()) if track.series}

    @property
    def lead(self) -> Track:
        """The rank that speaks for the run's time and console lines: the lowest of those that have come furthest."""
        tracks = self.measuring or self.tracks
        return max(tracks.values(), key=lambda track: track.last_key or 0, default=None) or Track()

    @property
    def total_steps(self) -> int | None:
        return max((track.total_steps for track in self.tracks.values() if track.total_steps), default=None)

    @property
    def ending(self) -> Mark | None:
        """How the run ended, if it has: any rank can crash or stop it, but only the furthest can finish it."""
        lead = self.lead
        reached = lead.last_key or 0
        tracks = (self.measuring or self.tracks).values()
        endings = [track.ending for track in tracks if track.ending and track.attempt == lead.attempt]
        worst = max(endings, key=lambda mark: _SEVERITY_OF_ENDINGS.index(mark.event.kind), default=None)
        if worst and worst.event.kind == "finish" and not any(mark.key == reached for mark in endings):
            return None
        return worst

    def merge(self, awaited: set[int]) -> None:
        """Bring `series` and `roles` up to date. Steps that an `awaited` rank has yet to reach are held back."""
        known = len(self.series)
        measuring = self.measuring
        if len(measuring) == 1:
            self.series = dict(next(iter(measuring.values())).series)
        else:
            for name in dict.fromkeys(name for track in measuring.values() for name in track.series):
                members = {rank: track.series[name] for rank, track in measuring.items() if name in track.series}
                self._merge_metric(name, without_placeholders(name, members), awaited)
        if len(self.series) != known:
            self.roles = names.assign_roles(self.series, self._chosen_roles)

    def _merge_metric(self, name: str, members: dict[int, Series], awaited: set[int]) -> None:
        if len(members) == 1:
            self.merged.pop(name, None)
            self.series[name] = next(iter(members.values()))
            return
        if name not in self.merged or self.merged[name].is_outdated(members):
            self.merged[name] = Merged(frozenset(members))
        self.merged[name].advance(members, awaited)
        self.series[name] = self.merged[name].mean

    def is_holding_back(self, key: int) -> bool:
        """Whether some rank has yet to pass `key` while the merged loss waits for it."""
        merged = self.merged.get(self.roles.loss or "")
        return merged is not None and (not len(merged.mean) or merged.mean.last_key <= key)
