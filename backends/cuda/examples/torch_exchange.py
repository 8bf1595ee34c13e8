"""Lends a PyTorch tensor to Corral, takes one back, and checks that each is freed by its owner.

cargo build -p corral-cuda --example torch_exchange
python3 backends/cuda/examples/torch_exchange.py target/debug/examples/libtorch_exchange.so
"""
import sys
from ctypes import CDLL, c_char_p, c_int, c_size_t, c_void_p, py_object, pythonapi

import torch

NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"


def declare(function, result, *arguments):
    function.restype, function.argtypes = result, arguments
    return function


corral = CDLL(sys.argv[1])
gram = declare(corral.gram, c_void_p, c_void_p)
bytes_in_use = declare(corral.bytes_in_use, c_size_t)
capsule_new = declare(pythonapi.PyCapsule_New, py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = declare(pythonapi.PyCapsule_GetPointer, c_void_p, py_object, c_char_p)
capsule_rename = declare(pythonapi.PyCapsule_SetName, c_int, py_object, c_char_p)

# A view with an offset and a leading dimension. Small integers make the product exact.
a = torch.randint(-9, 10, (40, 64), device="cuda").float()[3:, 5:50]
expected = a.cpu() @ a.cpu().T
lent = a.__dlpack__(max_version=(1, 0))
pointer = capsule_pointer(lent, NAME)
capsule_rename(lent, USED)
del a, lent
assert torch.cuda.memory_allocated() > 0, "the loan keeps PyTorch's memory alive"

returned = gram(pointer)
assert returned, "Corral refused the tensor"
product = torch.from_dlpack(capsule_new(returned, NAME, None))
assert product.is_cuda and torch.equal(product.cpu(), expected)
assert bytes_in_use() > 0, "the loan keeps Corral's memory alive"
assert torch.cuda.memory_allocated() == 0, "Corral gave PyTorch's tensor back"
del product
assert bytes_in_use() == 0, "PyTorch gave Corral's tensor back"
print(f"DLPack works both ways with PyTorch {torch.__version__}")
