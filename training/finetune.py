"""Fine-tunes the encoder for reactions, as a low-rank delta (LoRA, Hu et al. 2021)."""

import random
import sys
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from analysis.language.encoder import POSITIONS, SEGMENTS, Pretrained
from analysis.language.graph import HEADS, MATRICES, NORM_EPSILON, TUNED_LAYERS, WIDTH, Floats
from analysis.language.reactions import FLAG_SLICE, FLAGS, FLOW_SLICE, FLOWS, OUTPUTS, TOPIC_SLICE
from analysis.language.reading import TOPICS
from training.examples import Example

_RANK = 16
# No gradient has to reach these lowest layers, which shortens the build.
_FROZEN_LAYERS = 2
_BATCH = 24
_LEARNING_RATE = 1.5e-3
_DROPOUT = 0.1
_WORD_DROPOUT = 0.04
_SMOOTHING = 0.02
_EMPHASIS = {"positive": 1.5, "negative": 1.5, "correction": 0.8, "heated": 0.3}
_FLAG_WEIGHTS = torch.tensor([_EMPHASIS.get(flag, 0.6) for flag in FLAGS])
_UNSURE_WEIGHT = 0.5
_UNKNOWN = -100

Batch = list[tuple[list[int], Example]]


class Network:
    """The computation of `analysis.language.graph` and `reactions.logits`, with gradients."""

    def __init__(self, pretrained: Pretrained, start: Mapping[str, Floats]) -> None:
        self._pretrained = pretrained
        self._fixed = {name: torch.tensor(a) for name, a in pretrained.layers().items()}
        self.learned = {
            "head.attention": torch.zeros(len(OUTPUTS), WIDTH),
            "head.score": torch.randn(len(OUTPUTS), WIDTH) * 0.02,
            "head.bias": torch.full((len(OUTPUTS),), -1.5),
        }
        for index in range(_FROZEN_LAYERS, TUNED_LAYERS):
            for matrix in MATRICES:
                name = f"encoder.layer.{index}.{matrix}"
                rows, columns = self._fixed[f"{name}.weight"].shape
                self.learned[f"{name}.down"] = torch.randn(_RANK, columns) * (3 * columns) ** -0.5
                self.learned[f"{name}.up"] = torch.zeros(rows, _RANK)
        for name, tensor in self.learned.items():
            if name in start:
                tensor[-len(start[name]) :] = torch.tensor(start[name])
            tensor.requires_grad_()

    def logits(self, messages: Sequence[list[int]]) -> Tensor:
        words = [torch.tensor(self._pretrained.words(tokens)) for tokens in messages]
        states = torch.nn.utils.rnn.pad_sequence(words, batch_first=True)
        length = states.shape[1]
        real = torch.arange(length) < torch.tensor([len(tokens) for tokens in messages])[:, None]
        states = states * (torch.rand(*real.shape, 1) >= _WORD_DROPOUT)
        states = states + self._fixed[POSITIONS][:length] + self._fixed[SEGMENTS][0]
        states = self._norm(states, "embeddings.LayerNorm")
        states = functional.dropout(states, _DROPOUT)
        for index in range(TUNED_LAYERS):
            states = self._layer(states, real, f"encoder.layer.{index}")
        states = functional.dropout(states, _DROPOUT)
        attention = states @ self.learned["head.attention"].T
        attention = attention.masked_fill(~real[:, :, None], -torch.inf).softmax(dim=1)
        scores = (attention * (states @ self.learned["head.score"].T)).sum(dim=1)
        return scores + self.learned["head.bias"]

    def _layer(self, states: Tensor, real: Tensor, name: str) -> Tensor:
        query, key, value, merge, expand, shrink = (f"{name}.{matrix}" for matrix in MATRICES)
        queries, keys, values = (
            self._linear(states, matrix).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for matrix in (query, key, value)
        )
        attended = functional.scaled_dot_product_attention(
            queries, keys, values, real[:, None, None, :]
        )
        states = states + self._linear(attended.transpose(1, 2).flatten(2), merge)
        states = self._norm(states, f"{name}.attention.output.LayerNorm")
        hidden = self._linear(functional.gelu(self._linear(states, expand)), shrink)
        return self._norm(states + hidden, f"{name}.output.LayerNorm")

    def _linear(self, states: Tensor, name: str) -> Tensor:
        rows = states.flatten(0, 1)
        result = functional.linear(rows, self._fixed[f"{name}.weight"], self._fixed[f"{name}.bias"])
        if f"{name}.up" in self.learned:
            down, up = (self.learned[f"{name}.{half}"] for half in ("down", "up"))
            result.addmm_(rows @ down.T, up.T)
        return result.view(*states.shape[:2], -1)

    def _norm(self, states: Tensor, name: str) -> Tensor:
        scale, bias = self._fixed[f"{name}.weight"], self._fixed[f"{name}.bias"]
        return functional.layer_norm(states, (WIDTH,), scale, bias, NORM_EPSILON)


def finetune(
    pretrained: Pretrained, epochs: Sequence[Sequence[Example]], start: Mapping[str, Floats]
) -> dict[str, Floats]:
    """The delta and the head. What `start` lacks starts the same in every call."""
    torch.manual_seed(0)
    rng = random.Random(0)
    network = Network(pretrained, start)
    parameters = list(network.learned.values())
    optimiser = torch.optim.AdamW(parameters, _LEARNING_RATE, weight_decay=0.05, fused=True)
    batches = [batch for epoch in epochs for batch in _batches(pretrained, epoch, rng)]
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 50, 1 - step / len(batches))
    )
    losses = []
    for step, batch in enumerate(batches, 1):
        loss = _loss(network.logits([tokens for tokens, _ in batch]), [e for _, e in batch])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 50 == 0:
            print(f"step {step}/{len(batches)}: loss {np.mean(losses[-50:]):.3f}", file=sys.stderr)
    return {name: t.detach().numpy() for name, t in network.learned.items()}


def _batches(
    pretrained: Pretrained, epoch: Sequence[Example], rng: random.Random
) -> Iterator[Batch]:
    """Batches of similar length, since padding costs as much as text."""
    rows = [(pretrained.tokens(e.model_input), e) for e in epoch]
    rows.sort(key=lambda row: len(row[0]) + 3 * rng.random())
    starts = list(range(0, len(rows), _BATCH))
    rng.shuffle(starts)
    return (rows[start : start + _BATCH] for start in starts)


def _loss(logits: Tensor, examples: Sequence[Example]) -> Tensor:
    flags = torch.tensor([example.flags() for example in examples])
    targets = flags.nan_to_num() * (1 - _SMOOTHING) + _SMOOTHING / 2
    trust = torch.tensor([[_UNSURE_WEIGHT if example.unsure else 1] for example in examples])
    flag_loss = functional.binary_cross_entropy_with_logits(
        logits[:, FLAG_SLICE], targets, trust * _FLAG_WEIGHTS * ~flags.isnan(), reduction="sum"
    )
    possible = torch.tensor([[flow in _flows(example) for flow in FLOWS] for example in examples])
    flows = logits[:, FLOW_SLICE].log_softmax(dim=1)
    flow_loss = -flows.masked_fill(~possible, -torch.inf).logsumexp(dim=1).sum()
    topics = torch.tensor([TOPICS.index(e.topic) if e.topic else _UNKNOWN for e in examples])
    topic_loss = functional.cross_entropy(
        logits[:, TOPIC_SLICE], topics, reduction="sum", ignore_index=_UNKNOWN, label_smoothing=0.05
    )
    return (flag_loss + 0.3 * flow_loss + 0.5 * topic_loss) / _BATCH


def _flows(example: Example) -> Sequence[str]:
    """Those that the labels allow."""
    if example.first:
        return FLOWS
    if example.flow:
        return [example.flow]
    return ["same"] if example.negative else ["builds"] if example.accepts else ["same", "builds"]
