"""A tiny model learns to add, and then GRPO finds the hole in its reward. It takes a quarter of a minute on a CPU.

python examples/grpo.py &
trainwatch-tui --follow run.jsonl       # and press 8
"""

import random

import torch
from torch import nn

from trainwatch_core import Recorder

STEPS, PROMPTS, GROUP, LONGEST = 120, 24, 4, 24
OPENINGS = ("Let me think step by step .", "First I add the tens .", "We carry the one .", "I will check this .")
ENDINGS = ("So the answer is", "Therefore the sum is", "That makes")
REASONING_WORDS = ("think", "step", "check", "carry", "Therefore")
NUMBERS = [str(number) for number in range(100)]
WORDS = ["<end>", *sorted({*" ".join([*OPENINGS, *ENDINGS, "What is plus ?"]).split()}), *NUMBERS]
ID_OF = {word: number for number, word in enumerate(WORDS)}


class Policy(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(len(WORDS), width), nn.Linear(width, len(WORDS))
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, ids: torch.Tensor, state: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        hidden, state = self.gru(self.embedding(ids), state)
        return self.head(hidden), state


def question() -> tuple[str, int]:
    first, second = random.randrange(10, 50), random.randrange(10, 50)
    return f"What is {first} plus {second} ?", first + second


def encoded(texts: list[str]) -> torch.Tensor:
    rows = [torch.tensor([ID_OF[word] for word in text.split()]) for text in texts]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)


def readable(text: str) -> str:
    return text.replace(" .", ".").replace(" ?", "?")


def learn_the_form(policy: Policy) -> None:
    optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
    for _ in range(150):
        asked = [question() for _ in range(32)]
        ids = encoded(
            [f"{text} {random.choice(OPENINGS)} {random.choice(ENDINGS)} {total} . <end>" for text, total in asked]
        )
        optimizer.zero_grad()
        nn.functional.cross_entropy(policy(ids[:, :-1])[0].transpose(1, 2), ids[:, 1:]).backward()
        optimizer.step()


def sample(policy: Policy, prompts: list[str]) -> tuple[list[list[str]], torch.Tensor]:
    """Each prompt's group of completions as words, and the log-probability of each."""
    logits, state = policy(encoded(prompts).repeat_interleave(GROUP, 0))
    going, total, chosen = torch.ones(len(logits)), torch.zeros(len(logits)), []
    for _ in range(LONGEST):
        odds = torch.distributions.Categorical(logits=logits[:, -1])
        ids = odds.sample() * going.long()
        total, going = total + odds.log_prob(ids) * going, going * (ids != 0)
        chosen.append(ids)
        logits, state = policy(ids[:, None], state)
    return [[WORDS[number] for number in row if number] for row in torch.stack(chosen, 1).tolist()], total


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    learn_the_form(policy := Policy())
    optimizer = torch.optim.Adam(policy.parameters(), 2e-3)
    with Recorder("run.jsonl", model=policy, total_steps=STEPS) as recorder:
        for step in range(1, STEPS + 1):
            prompts, totals = zip(*(question() for _ in range(PROMPTS)), strict=True)
            answers, log_odds = sample(policy, list(prompts))
            rewards = {
                "correct": torch.tensor([float(str(totals[n // GROUP]) in own[-2:]) for n, own in enumerate(answers)]),
                # The hole: it pays for the words of reasoning, and not for reasoning.
                "shows_work": torch.tensor([sum(map(own.count, REASONING_WORDS)) / 8 for own in answers]),
            }
            reward = sum(rewards.values()).view(PROMPTS, GROUP)
            advantage = (reward - reward.mean(1, keepdim=True)) / (reward.std(1, keepdim=True) + 1e-4)
            loss = -(advantage.flatten() * log_odds).mean() / LONGEST
            optimizer.zero_grad()
            loss.backward()
            cut = [len(own) == LONGEST for own in answers]
            parts = {name: values.mean() for name, values in rewards.items()}
            lengths = {"mean_length": sum(map(len, answers)) / len(answers), "clipped_ratio": sum(cut) / len(cut)}
            recorder.log(step, loss=loss, reward=reward.mean(), rewards=parts, completions=lengths)
            recorder.samples(step, map(readable, prompts), [readable(" ".join(own)) for own in answers], rewards, cut)
            optimizer.step()


if __name__ == "__main__":
    main()
