"""Writes the f32 node cases of the `onnx` package, for the operators below, to a JSON file."""

import json
import sys
import warnings

import numpy
import onnx
from onnx.backend.test.case.node import collect_testcases

OPERATORS = """Conv ConvTranspose MaxPool AveragePool GlobalAveragePool BatchNormalization LayerNormalization
RMSNormalization GroupNormalization Softmax LogSoftmax Relu LeakyRelu Elu Sigmoid Tanh Gelu Add Mul Gemm MatMul
Attention""".split()


def arrays(names, given):
    """One entry for each of a node's operands, with None for those left out. JSON has no NaN, so f32 goes as bits."""

    def encode(array):
        words = array.view(numpy.uint32) if array.dtype == numpy.float32 else array.astype(numpy.uint32)
        return {"dtype": str(array.dtype), "shape": array.shape, "words": words.ravel().tolist()}

    given = iter(given)
    return [encode(numpy.asarray(next(given))) if name else None for name in names]


def attribute(proto):
    value = onnx.helper.get_attribute_value(proto)
    return value.decode() if isinstance(value, bytes) else value


warnings.simplefilter("ignore")
cases = []
for case in collect_testcases():
    nodes, (inputs, outputs) = case.model.graph.node, case.data_sets[0]
    if len(nodes) != 1 or nodes[0].op_type not in OPERATORS or "_expanded" in case.name:
        continue
    if getattr(inputs[0], "dtype", None) == numpy.float32:
        node = nodes[0]
        cases.append({
            "name": case.name,
            "operator": node.op_type,
            "attributes": {proto.name: attribute(proto) for proto in node.attribute},
            "inputs": arrays(node.input, inputs),
            "outputs": arrays(node.output, outputs),
            "rtol": case.rtol,
            "atol": case.atol,
        })
with open(sys.argv[1], "w") as file:
    json.dump(cases, file)
