"""The options that every command which reads logs has in common."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.names import RUN_KINDS
from trainwatch_core.watch.config import Config, load_config
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.views import Snapshot

SOURCE_HELP = "a log, a folder of runs, - for standard input, tcp://HOST:PORT or unix:PATH"
_ROLES = {"loss": "training loss", "val_loss": "validation loss", "grad_norm": "gradient norm", "lr": "learning rate"}


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading logs")
    group.add_argument("--config", type=Path, metavar="FILE", help="settings (default: ./trainwatch.toml)")
    group.add_argument("--pattern", metavar="REGEX", help="read printed lines by named groups, as in (?P<loss>\\S+)")
    group.add_argument("--step-key", metavar="NAME", help="the key that counts steps")
    for role, meaning in _ROLES.items():
        group.add_argument(f"--{role.replace('_', '-')}-key", metavar="NAME", help=f"the metric that is the {meaning}")


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("judging")
    group.add_argument("--rules", choices=("adaptive", "fixed"), help="how to judge a run (default: adaptive)")
    group.add_argument("--run-kind", choices=RUN_KINDS, help="what the run trains (default: told from its metrics)")


def add_alert_options(parser: argparse.ArgumentParser) -> None:
    add_rule_options(parser)
    group = parser.add_argument_group("alerts")
    group.add_argument(
        "--fail-on",
        choices=("warning", "critical"),
        default="critical",
        help="the severity that fires hooks and fails a check (default: critical)",
    )
    group.add_argument("--on-alert", metavar="CMD", help="run this shell command, with the alert as JSON on its stdin")
    group.add_argument("--webhook", metavar="URL", help="post the alert here; suits Slack and Discord")


def add_baseline_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("comparing")
    group.add_argument("--baseline", metavar="SOURCE", help="an earlier run; warn when this one stays behind it")
    group.add_argument("--x-key", metavar="METRIC", help="a rising metric, such as tokens, in place of the step")


def config_from(arguments: argparse.Namespace) -> Config:
    config = load_config(arguments.config)
    chosen = {role: name for role in _ROLES if (name := getattr(arguments, f"{role}_key"))}
    if kind := getattr(arguments, "run_kind", None):
        chosen["chosen_kind"] = kind
    return replace(
        config,
        settings=replace(config.settings, rules=getattr(arguments, "rules", None) or config.settings.rules),
        roles=replace(config.roles, **chosen),
        x_key=getattr(arguments, "x_key", None),
        reading=replace(
            config.reading,
            step_key=arguments.step_key or config.reading.step_key,
            pattern=_pattern(arguments.pattern) if arguments.pattern else None,
        ),
    )


def _pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise TrainwatchError(f"--pattern: {error}") from error
    if not pattern.groupindex:
        raise TrainwatchError(r"--pattern needs named groups, as in 'step (?P<step>\d+) loss (?P<loss>\S+)'")
    return pattern


def session_from(arguments: argparse.Namespace, following: bool) -> Session:
    config, baseline = config_from(arguments), None
    if source := getattr(arguments, "baseline", None):
        runs = _read(Session(config, following=False), [source]).runs
        if len(runs) != 1:
            raise TrainwatchError(f"{source}: a baseline is one run, and this holds {len(runs):,}")
        baseline = runs[0]
    return Session(config, following, pid=getattr(arguments, "pid", None), baseline=baseline)


def read_once(arguments: argparse.Namespace) -> Snapshot:
    """All that the sources hold. One that yields no run, or lacks a metric that was asked for, is an error."""
    return _read(session_from(arguments, following=False), arguments.sources)


def _read(session: Session, sources: list[str]) -> Snapshot:
    session.open(sources)
    try:
        snapshot = session.read_to_end()
    finally:
        session.close()
    if snapshot.problems:
        raise TrainwatchError(snapshot.problems[0])
    return snapshot
