"""Does the benchmark's work with PyTorch or OpenBLAS, one sample at a time.

Arguments: the work, and the GPU's ordinal. It first prints "ready NAME" or "missing WHY", and then
the nanoseconds of one operation for each line that it reads. Where the work has several operations,
the line names one. Weights are random.
"""

import functools
import json
import statistics
import sys
import time


class Missing(Exception):
    pass


def pytorch():
    import torch
    from torch._inductor import config

    if not torch.cuda.is_available():
        raise Missing(f"PyTorch {torch.__version__} sees no GPU")
    torch.cuda.set_device(int(sys.argv[2]))
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    config.coordinate_descent_tuning = True
    return torch


def replays(torch, work, count):
    """Compiles `work` and records it as a graph. A sample replays it `count` times, then waits once."""
    work = torch.compile(work)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()

    def sample(_keeps_the_weights=work):
        start = time.perf_counter_ns()
        for _ in range(count):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter_ns() - start) / count

    return f"torch.compile of PyTorch {torch.__version__}", sample


def gpt2():
    """One greedy f32 step at position 80."""
    torch = pytorch()
    nn, F = torch.nn, torch.nn.functional
    width, heads, position = 768, 12, 80

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.register_buffer("cache", torch.rand(2, 1, heads, position + 1, width // heads))

        def forward(self, x):
            qkv = self.qkv(self.norms[0](x)).view(3, 1, heads, 1, -1)
            self.cache[:, :, :, position:] = qkv[1:]
            # Written out, attention over so short a cache fuses better than the library's call runs.
            weights = (qkv[0] @ self.cache[0].mT / (width // heads) ** 0.5).softmax(-1)
            x = x + self.out((weights @ self.cache[1]).reshape(1, width))
            return x + self.contract(F.gelu(self.expand(self.norms[1](x)), approximate="tanh"))

    with torch.device("cuda"):
        tokens, positions = torch.randn(50257, width), torch.randn(1024, width)
        blocks = nn.Sequential(*(Block() for _ in range(12)), nn.LayerNorm(width))
        token = torch.tensor([1])

    def step():
        return F.linear(blocks(F.embedding(token, tokens) + positions[position]), tokens).argmax(-1)

    return replays(torch, step, 32)


def resnet18():
    """A batch of 64 in f16 with channels last, with each batch norm folded into its convolution."""
    torch = pytorch()
    nn = torch.nn

    def filtered(inputs, outputs, side, stride):
        return nn.Conv2d(inputs, outputs, side, stride, side // 2)

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.first = filtered(inputs, outputs, 3, stride)
            self.second = filtered(outputs, outputs, 3, 1)
            self.shortcut = filtered(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [filtered(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    stored = dict(device="cuda", dtype=torch.float16, memory_format=torch.channels_last)
    network = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head).eval().to(**stored)
    images = torch.rand(64, 3, 224, 224).to(**stored)
    return replays(torch, lambda: network(images), 1)


def eager(torch, works):
    """A sample is ten calls by the device's clock, after ten more."""

    def sample(name):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for event in start, end:
            for _ in range(10):
                works[name]()
            event.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e5

    return f"PyTorch {torch.__version__}", sample


def normal(torch, *shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def layers():
    torch = pytorch()
    torch.set_grad_enabled(True)
    F = torch.nn.functional

    def gradient(output, *inputs):
        seed = torch.randn_like(output)
        return lambda: torch.autograd.grad(output, inputs, seed, retain_graph=True)

    x, scale, bias = (normal(torch, *shape).requires_grad_() for shape in [(8192, 4096), (4096,), (4096,)])
    image = normal(torch, 64, 64, 112, 112).to(memory_format=torch.channels_last).requires_grad_()
    norm = torch.nn.BatchNorm2d(64).cuda()
    return eager(torch, {
        "copy": lambda: x.detach().clone(),
        "gelu": lambda: F.gelu(x),
        "add_bias": lambda: x + bias,
        "sum_rows": lambda: x.sum(0),
        "softmax": lambda: x.softmax(1),
        "layer_norm": lambda: F.layer_norm(x, [4096], scale, bias),
        "layer_norm_backward": gradient(F.layer_norm(x, [4096], scale, bias), x, scale, bias),
        "max_pool": lambda: F.max_pool2d(image, 3, 2, 1),
        "max_pool_backward": gradient(F.max_pool2d(image, 3, 2, 1), image),
        "batch_norm": lambda: norm(image),
        "batch_norm_backward": gradient(norm(image), image, *norm.parameters()),
    })


def attention():
    """PyTorch has no paged cache, so it decodes from a packed one."""
    torch = pytorch()
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attend(backend, batch, queries):
        q, k, v = (normal(torch, batch, heads, tokens, 128) for heads, tokens in [(32, queries), (8, 4096), (8, 4096)])

        def work():
            with sdpa_kernel(backend):
                torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=queries > 1, enable_gqa=True)

        return work

    backends = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
    sizes = {"causal": (1, 4096), "decode": (16, 1)}
    return eager(torch, {f"{size}_{name}": attend(backends[name], *sizes[size]) for size in sizes for name in backends})


def matmul():
    torch = pytorch()
    a, b, bias = normal(torch, 4096, 4096), normal(torch, 4096, 4096), normal(torch, 4096)
    is_fnuz = "gfx942" in getattr(torch.cuda.get_device_properties(a.device), "gcnArchName", "")
    a8, b8 = (factor.to(torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn) for factor in (a, b))
    scale = torch.ones((), device="cuda")
    return eager(torch, {
        "fused": lambda: torch._addmm_activation(bias, a, b.T, use_gelu=True),
        "fp8": lambda: torch._scaled_mm(a8, b8.T, scale, scale, out_dtype=torch.bfloat16),
    })


def profiler():
    """The median time that PyTorch's profiler gives a kernel. A line has its argument and its source."""
    torch = pytorch()
    torch.zeros(1, device="cuda")
    compiled = functools.cache(lambda source: torch.cuda._compile_kernel(json.loads(source), "spin"))

    def sample(cycles, source):
        spin = compiled(source)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(51):
                spin(grid=(1, 1, 1), block=(32, 1, 1), args=[int(cycles)])
            torch.cuda.synchronize()
        return 1e3 * statistics.median(event.device_time for event in profile.events() if event.name == "spin")

    return f"the profiler of PyTorch {torch.__version__}", sample


def sgemm():
    """Ten f32 products of 1024³."""
    import numpy

    blas = getattr(numpy.__config__, "CONFIG", {}).get("Build Dependencies", {}).get("blas", {})
    if "openblas" not in blas.get("name", ""):
        raise Missing(f"NumPy {numpy.__version__} does not say that it uses OpenBLAS")
    a, b, c = numpy.random.default_rng(0).random((3, 1024, 1024), numpy.float32)

    def sample():
        start = time.perf_counter_ns()
        for _ in range(10):
            numpy.matmul(a, b, out=c)
        each = (time.perf_counter_ns() - start) / 10
        time.sleep(0.15)  # Its threads spin for a while, on the cores that the mock needs next.
        return each

    return f"OpenBLAS {blas['version']}", sample


try:
    name, sample = {work.__name__: work for work in (gpt2, resnet18, layers, attention, matmul, profiler, sgemm)}[sys.argv[1]]()
except (ImportError, Missing) as reason:
    print("missing", *str(reason).split())
else:
    print("ready", name, flush=True)
    for line in sys.stdin:
        print(sample(*line.split(maxsplit=1)), flush=True)
