"""The encoder's layers as an ONNX graph, with 8-bit matrices.

The graph is built when the classifier loads, so that a small fine-tuning delta can be added to
the published weights first. It takes one message's embeddings, without padding.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Floats = NDArray[np.float32]

PUBLISHED_LAYERS = 12
# Only these are fine-tuned and run for reactions, which saves a third of the time.
TUNED_LAYERS = 8
WIDTH = 384
HEADS = 12
NORM_EPSILON = 1e-12
MATRICES = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "intermediate.dense",
    "output.dense",
)

# Seven bits of each weight: with eight, sums saturate on processors without VNNI.
_LARGEST_WEIGHT = 63
_CONTRIB = "com.microsoft"


def build_graph(weights: Mapping[str, Floats], layers: int) -> bytes:
    """A serialised model from `embeddings` to `states`, both 1 x tokens x WIDTH."""
    graph = _Graph(weights)
    states = graph.norm("embeddings", "embeddings.LayerNorm")
    for index in range(layers):
        states = graph.layer(states, f"encoder.layer.{index}")
    return graph.serialise(states)


class _Graph:
    def __init__(self, weights: Mapping[str, Floats]) -> None:
        self._weights = weights
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def layer(self, states: str, name: str) -> str:
        query, key, value, merge, expand, shrink = (f"{name}.{matrix}" for matrix in MATRICES)
        projected = [self._linear(states, matrix) for matrix in (query, key, value)]
        attended = self._node("MultiHeadAttention", projected, domain=_CONTRIB, num_heads=HEADS)
        states = self._node("Add", [states, self._linear(attended, merge)])
        states = self.norm(states, f"{name}.attention.output.LayerNorm")
        hidden = self._node("Gelu", [self._linear(states, expand)], domain=_CONTRIB)
        states = self._node("Add", [states, self._linear(hidden, shrink)])
        return self.norm(states, f"{name}.output.LayerNorm")

    def norm(self, states: str, name: str) -> str:
        scale, bias = (self._constant(self._weights[f"{name}.{p}"]) for p in ("weight", "bias"))
        return self._node("LayerNormalization", [states, scale, bias], epsilon=NORM_EPSILON)

    def serialise(self, output: str) -> bytes:
        shape: list[int | str] = [1, "tokens", WIDTH]
        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [output], ["states"])],
            "encoder",
            [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info("states", TensorProto.FLOAT, shape)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
        )

    def _linear(self, states: str, name: str) -> str:
        matrix = self._weights[f"{name}.weight"]
        scales = np.abs(matrix).max(axis=1) / np.float32(_LARGEST_WEIGHT)
        rounded = np.round(matrix / scales[:, None]).astype(np.int8).T
        bias = self._constant(self._weights[f"{name}.bias"])
        inputs = [states, self._constant(rounded), self._constant(scales), "", bias]
        return self._node("DynamicQuantizeMatMul", inputs, domain=_CONTRIB)

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _node(self, operator: str, inputs: list[str], **attributes: Any) -> str:
        name = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name
