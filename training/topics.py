"""Train the topic model and write its weights: `python training/topics.py DATA`.

DATA holds the `train` and `dev` folders of the Ubuntu IRC disentanglement data, CC BY 4.0:
Kummerfeld et al. 2019, "A Large-Scale Corpus for Conversation Disentanglement". Needs PyTorch.
"""

import argparse
import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import torch
from topic_logs import Log, quieter, read_logs, team_room
from torch import Tensor, nn

from memroute.topics.features import CANDIDATES, HISTORY_FEATURES, Features, history_of
from memroute.topics.model import Disentangler, Scorer, Weights, choose
from memroute.topics.turn import WINDOW

NETWORKS = 3
EPOCHS = 8
BATCH = 256
TEAM_ROOMS = 1600
HELD_OUT = 8  # one training log in this many
FRESH_BIASES = (-1.0, -0.5, 0.0, 0.5, 1.0)
EXCLUDED = -1e4


class Network(nn.Module):
    """The batched twin of one network of `memroute.topics.network.Scorer`."""

    def __init__(self, own: int, pair: int, turn: int = 48, wide: int = 96, link: int = 48) -> None:
        super().__init__()
        self.own = nn.Linear(own, turn)
        self.own_pair = nn.Linear(turn, wide)
        self.pair = nn.Linear(pair, wide)
        self.link = nn.Linear(wide, link)
        self.topic = nn.Linear(3 * link, 64)
        self.history = nn.Linear(HISTORY_FEATURES, 64)
        self.room = nn.Linear(turn + link, 64)
        self.score = nn.Linear(64, 1)
        self.fresh = nn.Linear(turn + link, 64)
        self.fresh_score = nn.Linear(64, 1)

    def forward(self, own: Tensor, pairs: Tensor, real: Tensor, latest: Tensor, history: Tensor) -> Tensor:
        turn = self.own(own).relu()
        links = self.link((self.pair(pairs) + self.own_pair(turn)[:, None]).relu()).relu() * real[..., None]
        room = torch.cat([turn, links.max(1).values], 1)
        together = (latest[:, :, None] == latest[:, None]).to(links.dtype)
        is_latest = (latest[:, :, None] == torch.arange(CANDIDATES)).to(links.dtype)
        topic = torch.cat([links, (1 + together @ links).log(), is_latest @ links], 2)
        scores = self.score((self.topic(topic) + self.history(history) + self.room(room)[:, None]).relu())[..., 0]
        fresh = self.fresh_score(self.fresh(room).relu())
        return torch.cat([scores.masked_fill(~real, EXCLUDED), fresh], 1).float()

    def loss(
        self, own: Tensor, pairs: Tensor, real: Tensor, latest: Tensor, history: Tensor, *targets: Tensor
    ) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            odds = self(own.bfloat16(), pairs.bfloat16(), real, latest, history.bfloat16()).log_softmax(1)
        return -torch.stack([odds.masked_fill(~target, EXCLUDED).logsumexp(1).mean() for target in targets]).sum()


def weights_of(networks: Sequence[Network], fresh_bias: float = 0) -> Weights:
    states = [network.state_dict() for network in networks]
    arrays = {name: np.array([np.atleast_2d(state[name].numpy().T) for state in states]) for name in states[0]}
    arrays["fresh_score.bias"] += fresh_bias
    return arrays


def examples(log: Log, weights: Weights | None, guided: float, chance: random.Random) -> list[np.ndarray]:
    """The network's inputs and targets for each annotated line.

    There are two targets: any turn of the right conversation will do, but the very turn answered teaches more.
    A share `guided` of the history is placed as annotated, and the rest by the model, so that it
    learns to live with its own mistakes.
    """
    first = next(position for position, line in enumerate(log.lines) if line.annotated)
    lines = log.lines[max(0, first - WINDOW) :]
    features = Features(Log(lines, []).turns(), 0)
    scorer = Scorer(weights, features) if weights else None
    positions = {line.number: position for position, line in enumerate(lines)}
    conversations = np.array([-1 if line.conversation is None else line.conversation for line in lines])
    topics, parents = np.arange(len(lines)), np.full(len(lines), -1)
    latest = np.zeros((len(lines), CANDIDATES), np.int8)
    histories = np.zeros((len(lines), CANDIDATES, HISTORY_FEATURES), np.float16)
    right, answered = np.zeros((2, len(lines), CANDIDATES + 1), bool)
    for position, line in enumerate(lines[1:], 1):
        candidates = features.candidates[position, :position]
        count = len(candidates)
        history = history_of(position, candidates, features.authors, topics, parents)
        latest[position, :count], histories[position, :count] = history.heads[history.topic], history.features
        answers = [positions[number] for number in line.parents if positions.get(number, position) < position]
        if line.annotated:
            same = conversations[candidates] == line.conversation
            same |= (conversations[candidates] == -1) & (history.members @ same > 0)[history.topic]
            right[position, :count] = same & bool(line.parents)
            right[position, -1] = not right[position].any()
            for answer in answers:
                answered[position, :count] |= candidates == answer
            if not answered[position].any():
                answered[position] = right[position]
        if scorer is None or (line.annotated and chance.random() < guided):
            parent = max(answers, default=-1)
        else:
            choice = choose(*scorer.score(position, history), history)
            parent = -1 if choice is None else candidates[choice]
        if parent >= 0:
            topics[position], parents[position] = topics[parent], parent
    inputs = (features.own.astype(np.float16), features.pairs.astype(np.float16), features.real, latest, histories)
    return [array[right.any(1)] for array in (*inputs, right, answered)]


def epoch_of(logs: Sequence[Log], weights: Weights | None, chance: random.Random) -> list[Tensor]:
    conversations = [lines for log in logs for lines in log.conversations() if len(lines) > 1 or chance.random() < 0.3]
    rooms = [*logs, *(quieter(log, chance) for log in logs)]
    rooms += [team_room(conversations, chance) for _ in range(TEAM_ROOMS)]
    parts = [examples(room, weights, chance.choice((0, 0.7, 1)), chance) for room in rooms if len(room.lines) > 1]
    return [torch.from_numpy(np.concatenate(arrays)) for arrays in zip(*parts, strict=True)]


def train(logs: Sequence[Log], watched: Sequence[Log], epochs: int) -> list[Network]:
    chance = random.Random(0)
    torch.manual_seed(0)
    data = epoch_of(logs, None, chance)
    networks = [Network(data[0].shape[-1], data[1].shape[-1]) for _ in range(NETWORKS)]
    optimisers = [torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True) for network in networks]
    for epoch in range(epochs):
        if epoch:
            data = epoch_of(logs, weights_of(networks), chance)
        for network, optimiser in zip(networks, optimisers, strict=True):
            batches = torch.randperm(len(data[0])).split(BATCH)
            for step, batch in enumerate(batches):
                progress = (epoch + step / len(batches)) / epochs
                optimiser.param_groups[0]["lr"] = 5e-3 * min(0.05 + progress * 30, 1 - progress)
                optimiser.zero_grad()
                network.loss(*(tensor[batch] for tensor in data)).backward()
                optimiser.step()
        print(f"epoch {epoch + 1}: held out", *evaluate(watched, weights_of(networks)), flush=True)
    return networks


def evaluate(logs: Sequence[Log], weights: Weights) -> tuple[float, float]:
    """Scaled variation of information and exact-match F1, as the data's authors define them."""
    gold: list[Hashable] = []
    found: list[Hashable] = []
    for index, log in enumerate(logs):
        first = next((position for position, line in enumerate(log.lines) if line.annotated), 0)
        lines = log.lines[max(0, first - 2 * WINDOW) :]
        turns = Log(lines, []).turns()
        disentangler = Disentangler(turns, 0, weights)
        for position, (line, turn) in enumerate(zip(lines, turns, strict=True)):
            parent = disentangler.follows(position)
            turn.topic, turn.previous = (parent.topic, parent.key) if parent else (turn.key, 0)
            if line.annotated:
                gold.append((index, line.conversation))
                found.append((index, turn.topic))
        gold += [(index, conversation) for conversation in log.system_lines]
        found += [object() for _ in log.system_lines]
    variation = 2 * _entropy(list(zip(gold, found, strict=True))) - _entropy(gold) - _entropy(found)
    ours, theirs = _groups(found), _groups(gold)
    exact = 2 * len(ours & theirs) / (len(ours) + len(theirs))
    return round(100 * (1 - variation / math.log(len(gold))), 1), round(100 * exact, 1)


def _entropy(labels: Sequence[Hashable]) -> float:
    return -sum(count / len(labels) * math.log(count / len(labels)) for count in Counter(labels).values())


def _groups(labels: Sequence[Hashable]) -> set[tuple[int, ...]]:
    members = defaultdict(list)
    for position, label in enumerate(labels):
        members[label].append(position)
    return {tuple(group) for group in members.values() if len(group) > 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "memroute/topics/weights.npz")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logs, dev = read_logs(arguments.data / "train"), read_logs(arguments.data / "dev")
    held_out = logs[::HELD_OUT]
    networks = train([log for index, log in enumerate(logs) if index % HELD_OUT], held_out, arguments.epochs)

    chance = random.Random(1)
    conversations = [lines for log in held_out for lines in log.conversations()]
    checks = {
        "held out": held_out,
        "held out, quieter": [calm for log in held_out if (calm := quieter(log, chance)).lines],
        "held out, team rooms": [team_room(conversations, chance) for _ in range(100)],
    }
    results = {
        bias: [evaluate(rooms, weights_of(networks, bias)) for rooms in checks.values()] for bias in FRESH_BIASES
    }
    print("by bias towards a new topic:", results)
    weights = weights_of(networks, max(results, key=lambda bias: sum(4 * vi + exact for vi, exact in results[bias])))
    np.savez_compressed(arguments.output, allow_pickle=False, **weights)
    for name, rooms in (checks | {"dev": dev}).items():
        print(f"{name}: VI and exact F1", *evaluate(rooms, weights))


if __name__ == "__main__":
    main()
