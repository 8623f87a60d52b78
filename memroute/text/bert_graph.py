"""Converts a BERT encoder's safetensors weights to a quantised ONNX graph, without PyTorch."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

_WEIGHTS_FILE = "weights.bin"
_FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators
_ROWS_AT_ONCE = 8192
_PAGE = 65_536  # a tensor can be mapped only from a multiple of this
# Matrices use seven bits, because eight overflow on x86 processors without VNNI.
_MATRIX_RANGE, _TABLE_RANGE = 63, 127


def build_graph(weights: Path, config: Path, target: Path) -> None:
    """Write the graph to `target`. It takes one text's `input_ids` and gives a vector for each token."""
    settings = json.loads(config.read_bytes())
    kind = settings.get("model_type"), settings.get("hidden_act"), settings.get("position_embedding_type", "absolute")
    if kind != ("bert", "gelu", "absolute"):
        raise ValueError("only a plain BERT encoder can be read from safetensors; export this model to ONNX")
    with target.with_name(_WEIGHTS_FILE).open("wb") as data:
        builder = _Builder(weights, data, settings["layer_norm_eps"])
        states = builder.embeddings()
        for layer in range(settings["num_hidden_layers"]):
            states = builder.layer(f"encoder.layer.{layer}", states, settings["num_attention_heads"])
    graph = helper.make_graph(
        builder.nodes,
        "bert",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])],
        [helper.make_tensor_value_info(states, TensorProto.FLOAT, [1, "tokens", settings["hidden_size"]])],
        builder.tensors,
    )
    operators = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
    target.write_bytes(helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString())


class _Builder:
    """Builds a quantised ONNX graph from BERT weights. Each method adds nodes and returns the name of its result."""

    def __init__(self, weights: Path, data: BinaryIO, epsilon: float) -> None:
        self._weights, self._data, self._epsilon = weights, data, epsilon
        with safe_open(weights, "numpy") as file:
            names = file.keys()
            self._shapes = {name: file.get_slice(name).get_shape() for name in names}
        self._prefix = "bert." if any(name.startswith("bert.") for name in names) else ""
        self.nodes: list[NodeProto] = []
        self.tensors: list[TensorProto] = []

    def embeddings(self) -> str:
        name, scales = "embeddings.word_embeddings.weight", []
        shape = self._shapes[self._prefix + name]

        def slices() -> Iterable[NDArray[np.int8]]:
            for start in range(0, shape[0], _ROWS_AT_ONCE):
                rows, scale = _quantise(self._read(name, start, start + _ROWS_AT_ONCE), _TABLE_RANGE)
                scales.append(scale)
                yield rows

        rows = self._node("Gather", self._external(shape, slices()), "input_ids")
        scale = self._node("Gather", self._constant(np.concatenate(scales)[:, None]), "input_ids")
        words = self._node("Mul", self._node("Cast", rows, to=TensorProto.FLOAT), scale)
        first_segment = self._read("embeddings.token_type_embeddings.weight")[0]
        positions = self._constant(self._read("embeddings.position_embeddings.weight") + first_segment)
        length = self._node("Shape", "input_ids", start=1)
        used = self._node("Slice", positions, self._constant(np.zeros(1, dtype=np.int64)), length)
        summed = self._node("Add", words, used)
        return self._node("LayerNormalization", summed, *self._norm("embeddings"), epsilon=self._epsilon)

    def layer(self, name: str, states: str, heads: int) -> str:
        matrix, scale, bias = self._dense(*(f"{name}.attention.self.{part}" for part in ("query", "key", "value")))
        small, step, zero = (f"{name}.{part}" for part in ("input", "step", "zero"))
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [states], [small, step, zero]))
        attended = self._node("QAttention", small, matrix, bias, step, scale, "", zero, domain=_FUSED, num_heads=heads)
        states = self._residual(f"{name}.attention.output", attended, states)
        widened = self._node("Gelu", self._linear(f"{name}.intermediate.dense", states), domain=_FUSED)
        return self._residual(f"{name}.output", widened, states)

    def _residual(self, name: str, states: str, skipped: str) -> str:
        inputs = self._linear(f"{name}.dense", states), skipped, *self._norm(name)
        return self._node("SkipLayerNormalization", *inputs, domain=_FUSED, epsilon=self._epsilon)

    def _linear(self, name: str, states: str) -> str:
        matrix, scale, bias = self._dense(name)
        return self._node("DynamicQuantizeMatMul", states, matrix, scale, "", bias, domain=_FUSED)

    def _dense(self, *names: str) -> tuple[str, str, str]:
        """The matrix, its scale for each output and the bias, of these layers side by side."""
        rows, scale = _quantise(np.vstack([self._read(f"{name}.weight") for name in names]), _MATRIX_RANGE)
        bias = np.concatenate([self._read(f"{name}.bias") for name in names])
        return self._external(rows.T.shape, [rows.T]), self._constant(scale), self._constant(bias)

    def _norm(self, name: str) -> list[str]:
        return [self._constant(self._read(f"{name}.LayerNorm.{part}")) for part in ("weight", "bias")]

    def _read(self, name: str, start: int = 0, end: int | None = None) -> NDArray[np.float32]:
        name = self._prefix + name
        rows = self._shapes[name][0]
        # Opened anew each time, or every page that was read would count towards this process's memory.
        with safe_open(self._weights, "numpy") as file:
            return np.asarray(file.get_slice(name)[start : min(end or rows, rows)], dtype=np.float32)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _constant(self, values: NDArray[Any]) -> str:
        self.tensors.append(numpy_helper.from_array(values, f"tensor{len(self.tensors)}"))
        return self.tensors[-1].name

    def _external(self, shape: Iterable[int], pieces: Iterable[NDArray[np.int8]]) -> str:
        self._data.write(bytes(-self._data.tell() % _PAGE))
        offset = self._data.tell()
        length = sum(self._data.write(piece.tobytes()) for piece in pieces)
        tensor = TensorProto(
            name=f"tensor{len(self.tensors)}",
            dims=shape,
            data_type=TensorProto.INT8,
            data_location=TensorProto.EXTERNAL,
        )
        for key, value in (("location", _WEIGHTS_FILE), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
        self.tensors.append(tensor)
        return tensor.name


def _quantise(rows: NDArray[np.float32], largest: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """The rows as whole numbers, and the scale of each."""
    scale = np.maximum(np.abs(rows).max(axis=1), np.float32(1e-12)) / np.float32(largest)
    return np.round(rows / scale[:, None]).astype(np.int8), scale
