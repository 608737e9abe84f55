"""`make detection`: scores the rules on models and seeds that were not in view when they were written.

python benchmarks/detection.py [trained] [generated] [probes]
"""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import fault_runs
import generated_runs
import probe_runs
from fault_runs import Case
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.findings.probes import PROBE_KINDS
from watching import judge, read

SEEDS = (2, 3)  # 0 and 1 were looked at while the rules were written
GENERATED_SEED = 100_000
FAULTY_RUNS, HEALTHY_RUNS = 200, 1000  # a rate of one in a hundred takes more runs to measure


def _alarms(run) -> list[Alert]:
    return [alert for alert in run.alerts if alert.severity != "info"]


def adaptive(case: Case) -> list[tuple[int, bool]]:
    """The step of each alarm, and whether it names the fault."""
    return [(step_of(alert.raised), alert.kind in case.kinds) for alert in _alarms(read(case.path))]


def six_sigma(case: Case) -> list[tuple[int, bool]]:
    """Loss or gradient norm not finite, or above mean + 6σ of the last 128, armed at 64. Any alarm counts."""
    rows = [row for row in map(json.loads, case.path.read_text().splitlines()) if "loss" in row]
    values = np.array([[row["loss"], row["grad_norm"]] for row in rows], float)
    alarms = []
    for place, row in enumerate(rows):
        window = values[max(0, place - 128) : place]
        with np.errstate(all="ignore"):
            high = place >= 64 and (values[place] > window.mean(axis=0) + 6 * window.std(axis=0)).any()
        if high or not np.isfinite(values[place]).all():
            alarms.append((row["step"], True))
    return alarms


def _score(cases: list[Case], rule) -> str:
    if cases[0].onset is None:
        return f"{sum(bool(rule(case)) for case in cases)}/{len(cases)} alarmed | "
    delays = []
    for case in cases:
        alarms = rule(case)
        named = [step - case.onset for step, names_it in alarms if names_it]
        if named and min(step for step, _ in alarms) >= case.onset:
            delays.append(min(named))
    return f"{len(delays)}/{len(cases)} | {f'{statistics.median(delays):g}' if delays else ''}"


def trained(scratch: Path) -> None:
    groups = defaultdict(list)
    known = []
    for seed in SEEDS:
        known += fault_runs.generate(scratch / f"known-{seed}", seed)
        for case in fault_runs.generate(scratch / str(seed), seed, held_out=True):
            groups["healthy" if case.onset is None else case.name.rpartition("_")[0].replace("_", " ")].append(case)
    healthy = groups.pop("healthy")
    groups |= {"**all faults**": [case for cases in groups.values() for case in cases], "**healthy**": healthy}
    groups["all faults, known models"] = [case for case in known if case.onset]
    groups["healthy, known models"] = [case for case in known if not case.onset]
    print("| Fault | Adaptive: caught | median delay | 6σ: caught | median delay |\n|---|---|---|---|---|")
    for name, cases in groups.items():
        print(f"| {name} | {_score(cases, adaptive)} | {_score(cases, six_sigma)} |")


def generated(_: Path) -> None:
    print("| Generated runs | Runs | Warning | Critical | Of the right kind |\n|---|---|---|---|---|")
    for name, (columns_of, kinds) in generated_runs.KINDS_OF_RUN.items():
        count = FAULTY_RUNS if kinds else HEALTHY_RUNS
        runs = [judge(**columns_of(np.random.default_rng(GENERATED_SEED + n))) for n in range(count)]
        verdicts = [sum(run.verdict == verdict for run in runs) for verdict in ("warning", "critical")]
        named = sum(any(alert.kind in kinds for alert in _alarms(run)) for run in runs) if kinds else ""
        print(f"| {name} | {count:,} | {verdicts[0]} | {verdicts[1]} | {named} |")


def probes(scratch: Path) -> None:
    runs = [run for seed in SEEDS for run in probe_runs.generate(scratch, seed, probe_runs.HELD_OUT)]
    failed, twins = [run for run in runs if run.turn and not run.is_twin], [run for run in runs if run.is_twin]
    print("| Rules | Warned before the loss turned | median lead | Healthy twins alarmed |\n|---|---|---|---|")
    for name, on_probes in (("on the probes", True), ("all others", False)):
        first = {
            run: min(
                (step_of(one.raised) for one in _alarms(read(run.path)) if (one.kind in PROBE_KINDS) == on_probes),
                default=None,
            )
            for run in runs
        }
        leads = [run.turn - first[run] for run in failed if first[run] and first[run] < run.turn]
        lead = f"{statistics.median(leads):g} steps" if leads else ""
        print(
            f"| {name} | {len(leads)}/{len(failed)} | {lead} | {sum(bool(first[run]) for run in twins)}/{len(twins)} |"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (trained, generated, probes)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
        print(flush=True)
