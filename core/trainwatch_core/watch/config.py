"""trainwatch.toml: thresholds, roles, muted alert kinds, and the user's own rules and charts."""

import difflib
import math
import tomllib
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.names import RUN_KINDS, Roles
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.settings import FixedThresholds, OwnRule, Settings, Thresholds

FILE_NAME = "trainwatch.toml"
_MOST_SAMPLES = 100_000
ROLE_KEYS = ("loss", "val_loss", "grad_norm", "lr", "reward", "score", "step")


@dataclass(frozen=True)
class Config:
    settings: Settings = field(default_factory=Settings)
    roles: Roles = field(default_factory=Roles)
    reading: ReadOptions = field(default_factory=ReadOptions)
    x_key: str | None = None  # the metric at which runs are compared, in place of the step
    charts: tuple[tuple[str, ...], ...] = ()  # the metrics of each, in place of the default charts


def load_config(path: Path | None) -> Config:
    """The named file, or the one in the current folder, or the defaults."""
    if path is None:
        return load_config(Path(FILE_NAME)) if Path(FILE_NAME).exists() else Config()
    try:
        return _config_from(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise TrainwatchError(f"{path}: {reason_of(error)}") from error
    except UnicodeError as error:
        raise TrainwatchError(f"{path}: TOML must be saved as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise TrainwatchError(f"{path}: {error}") from error


def _config_from(document: dict[str, Any]) -> Config:
    _refuse_unknown(document, ("rules", "run_kind", "mute", "roles", "thresholds", "fixed", "alert", "chart"), "key ")
    rules, muted = document.get("rules", "adaptive"), document.get("mute", [])
    if rules not in ("adaptive", "fixed"):
        raise ValueError(f'rules must be "adaptive" or "fixed", not {rules!r}')
    if not isinstance(muted, list) or not all(isinstance(kind, str) for kind in muted):
        raise ValueError('mute must be a list of alert kinds, such as ["plateau"]')
    _refuse_unknown(muted, KINDS, "alert kind in mute: ")
    roles = _table(document, "roles", ROLE_KEYS)
    for role, name in roles.items():
        if not isinstance(name, str):
            raise ValueError(f"roles.{role} must be the name of a metric, in quotes")
    step_key = roles.pop("step", None)
    thresholds = Thresholds(**_numbers(document, "thresholds", asdict(Thresholds())))
    fixed = FixedThresholds(**_numbers(document, "fixed", asdict(FixedThresholds())))
    if fixed.window < 2:
        raise ValueError("fixed.window must be at least 2")
    kind = document.get("run_kind")
    if kind is not None and kind not in RUN_KINDS:
        raise ValueError(f"run_kind must be one of {', '.join(RUN_KINDS)}, not {kind!r}")
    own_rules = tuple(map(_own_rule, _tables(document, "alert", ("metric", "above", "below", "samples", "severity"))))
    return Config(
        Settings(rules, thresholds, fixed, frozenset(muted), own_rules),
        Roles(**roles, chosen_kind=kind),
        ReadOptions(step_key),
        charts=tuple(map(_chart, _tables(document, "chart", ("metrics",)))),
    )


def _own_rule(table: dict[str, Any]) -> OwnRule:
    if not isinstance(table.get("metric"), str):
        raise ValueError('each [[alert]] needs the name of a metric, as in metric = "kl"')
    rule = OwnRule(**table)
    what = f"[[alert]] on {rule.metric}"
    if "above" not in table and "below" not in table:
        raise ValueError(f"{what} needs a limit: above or below")
    if any(type(limit) not in (int, float) or math.isnan(limit) for limit in (rule.above, rule.below)):
        raise ValueError(f"{what}: above and below must be numbers, without quotes")
    if rule.below > rule.above:
        raise ValueError(f"{what}: every value is above {rule.above:g} or below {rule.below:g}")
    if type(rule.samples) is not int or not 0 < rule.samples <= _MOST_SAMPLES:
        raise ValueError(f"{what}: samples must be a whole number from 1 to {_MOST_SAMPLES:,}, not {rule.samples!r}")
    if rule.severity not in ("info", "warning", "critical"):
        raise ValueError(f'{what}: severity must be "info", "warning" or "critical", not {rule.severity!r}')
    return rule


def _chart(table: dict[str, Any]) -> tuple[str, ...]:
    metrics = table.get("metrics")
    if not (isinstance(metrics, list) and metrics and all(isinstance(name, str) for name in metrics)):
        raise ValueError('each [[chart]] needs a list of names, as in metrics = ["loss", "val_loss"]')
    return tuple(metrics)


def _tables(document: dict[str, Any], name: str, known: Collection[str]) -> list[dict[str, Any]]:
    tables = document.get(name, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"write [[{name}]], with two brackets, above each {name}")
    for table in tables:
        _refuse_unknown(table, known, f"key {name}.")
    return tables


def _table(document: dict[str, Any], name: str, known: Collection[str]) -> dict[str, Any]:
    table = document.get(name, {})
    if not isinstance(table, dict):
        raise ValueError(f"{name} must be a table: write [{name}] above its keys")
    _refuse_unknown(table, known, f"key {name}.")
    return table


def _numbers(document: dict[str, Any], name: str, defaults: dict[str, float]) -> dict[str, Any]:
    table = _table(document, name, defaults)
    for key, value in table.items():
        whole = isinstance(defaults[key], int)
        if type(value) not in ((int,) if whole else (int, float)) or not 0 < value < math.inf:
            raise ValueError(f"{name}.{key} must be a positive {'whole ' * whole}number, not {value!r}")
    return table


def _refuse_unknown(given: Collection[str], known: Collection[str], what: str) -> None:
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(known)}"
            raise ValueError(f"unknown {what}{key} ({hint})")
