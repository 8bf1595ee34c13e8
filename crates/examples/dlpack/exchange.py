"""Trades tensors between Corral and NumPy 2.1 or PyTorch 2.9 and later, and checks that memory is shared.

usage: exchange.py LIBRARY numpy|torch DEVICE

LIBRARY is what `cargo build --example dlpack` makes. NumPy needs a mock DEVICE.
"""

import ctypes
import gc
import importlib
import sys
import unittest
import weakref
from ctypes import c_bool, c_char_p, c_float, c_size_t, c_uint16, c_void_p, py_object

if len(sys.argv) != 4:
    sys.exit(__doc__)
LIBRARY, FRAMEWORK, DEVICE = sys.argv[1:]
xp = importlib.import_module(FRAMEWORK)
ON_GPU = not DEVICE.startswith("mock")
# PyTorch calls AMD's GPUs "cuda" too.
PLACE = "cuda:" + (DEVICE.partition(":")[2] or "0") if ON_GPU else "cpu"


def bind(library, name, result, *parameters):
    function = getattr(library, name)
    function.restype, function.argtypes = result, parameters
    return function


corral, python = ctypes.CDLL(LIBRARY), ctypes.pythonapi
open_device = bind(corral, "corral_open", c_void_p, c_char_p)
synchronize = bind(corral, "corral_synchronize", c_bool, c_void_p)
count = bind(corral, "corral_count", c_void_p, c_void_p, c_uint16, c_uint16)
scale = bind(corral, "corral_scale", c_bool, c_void_p, c_void_p, c_float)
import_managed = bind(corral, "corral_import", c_void_p, c_void_p, c_void_p)
export_managed = bind(corral, "corral_export", c_void_p, c_void_p)
release = bind(corral, "corral_release", None, c_void_p)
bytes_in_use = bind(corral, "corral_bytes_in_use", c_size_t, c_void_p)
new_capsule = bind(python, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = bind(python, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = bind(python, "PyCapsule_SetName", ctypes.c_int, py_object, c_char_p)

# A capsule keeps the address of its name, so these must outlive it.
FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"
session = open_device(DEVICE.encode()) or sys.exit(1)


class Exported:
    """A Corral tensor, for one call of from_dlpack. The export waits, so any stream may use it."""

    def __init__(self, tensor):
        self.managed = export_managed(tensor)

    def __dlpack_device__(self):
        return tuple((ctypes.c_int32 * 2).from_address(self.managed + 40))

    def __dlpack__(self, **_):
        return new_capsule(self.managed, FRESH, None)


def finish_framework_work():
    if ON_GPU:
        xp.cuda.synchronize()


def from_corral(tensor):
    return xp.from_dlpack(Exported(tensor))


def to_corral(array):
    finish_framework_work()
    capsule = array.__dlpack__(max_version=(1, 0))
    tensor = import_managed(session, capsule_pointer(capsule, FRESH))
    if tensor:
        rename_capsule(capsule, USED)
    return tensor


def counting(rows, columns, dtype="float32"):
    values = [[row * columns + column for column in range(columns)] for row in range(rows)]
    return xp.asarray(values, dtype=getattr(xp, dtype), device=PLACE)


def address(array):
    return array.data_ptr() if FRAMEWORK == "torch" else array.ctypes.data


class Exchange(unittest.TestCase):
    def settle(self):
        gc.collect()
        finish_framework_work()
        self.assertTrue(synchronize(session))

    def test_an_export_shares_memory_and_outlives_its_handle(self):
        self.settle()
        before = bytes_in_use(session)
        tensor = count(session, 2, 3)
        self.assertTrue(scale(session, tensor, 2))
        array = from_corral(tensor)
        self.assertEqual(array.tolist(), [[0, 2, 4], [6, 8, 10]])
        finish_framework_work()
        self.assertTrue(scale(session, tensor, 10))
        release(tensor)
        self.settle()
        self.assertEqual(array.tolist(), [[0, 20, 40], [60, 80, 100]])
        self.assertGreater(bytes_in_use(session), before)
        del array
        self.settle()
        self.assertEqual(bytes_in_use(session), before)

    def test_a_kernel_writes_through_an_imported_view(self):
        array = counting(3, 4)
        tensor = to_corral(array[1:, 1::2].T)
        self.assertTrue(scale(session, tensor, -1))
        release(tensor)
        self.settle()
        self.assertEqual(array.tolist(), [[0, 1, 2, 3], [4, -5, 6, -7], [8, -9, 10, -11]])

    def test_an_import_lives_until_it_is_released(self):
        array = counting(2, 2)
        tensor, alive = to_corral(array), weakref.ref(array)
        del array
        self.settle()
        self.assertEqual(from_corral(tensor).tolist(), [[0, 1], [2, 3]])
        release(tensor)
        self.settle()
        self.assertIsNone(alive())

    def test_every_type_comes_back_at_the_same_address(self):
        for dtype in "uint8 int8 int16 int32 int64 float16 float32 float64".split():
            with self.subTest(dtype):
                array = counting(2, 3, dtype).T
                tensor = to_corral(array)
                back = from_corral(tensor)
                release(tensor)
                self.assertEqual((back.dtype, address(back)), (array.dtype, address(array)))
                self.assertEqual(back.tolist(), [[0, 3], [1, 4], [2, 5]])

    def test_a_refused_tensor_stays_with_its_owner(self):
        array = counting(1, 2, "complex64")
        self.assertIsNone(to_corral(array))
        self.settle()
        self.assertEqual(array.tolist(), [[0, 1]])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
