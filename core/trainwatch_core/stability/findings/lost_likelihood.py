"""Preference training that widens its margin by making both answers unlikely. Its loss does not show that."""

from collections.abc import Iterator

from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.describe.windows import centre
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_SUSTAINED = 6
_LESS_LIKELY = 3  # times the log-probability; healthy runs reach about two
_KEPT = 0.75

_FELL = Wording("The log-probability of the chosen answers fell from {first} to {now} since {began}.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    logged, accuracy = attempt.logged(metric), attempt.logged(attempt.roles.token_accuracy)
    # A log-probability is a sum over the answer, so a few short answers at the start must not set the line.
    line = _LESS_LIKELY * logged.values[:FEWEST_SAMPLES].min(initial=0)
    unlikely = logged.where("unlikely", lambda samples: (samples >= FEWEST_SAMPLES) & (logged.values[samples] < line))

    def is_inaccurate(episode: Episode) -> bool:
        """If the model still predicts the chosen tokens, the answers have only become longer."""
        latest = accuracy.before(logged.key(episode.raised), _SUSTAINED)
        return not len(latest) or centre(latest) <= _KEPT * float(accuracy.values[0])

    episodes = filter(is_inaccurate, logged.episodes(unlikely, _SUSTAINED))
    for episode in logged.until_calm(episodes, lambda _, values: values > _KEPT * line, _SUSTAINED):
        evidence = _FELL.of(
            first=float(logged.values[0]), now=centre(logged.values[episode.first : episode.raised + 1])
        )
        yield Finding("forgetting", metric, logged.span_of(episode), evidence)
