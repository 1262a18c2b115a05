"""Real Triton kernels, compiled by Triton, whose launches go to the stand-in driver."""

import types

import triton
import triton.language as tl
from fake_driver import driver
from triton.backends.compiler import GPUTarget


class Launcher:
    def __init__(self, _source, metadata):
        self.name = metadata.name

    def __call__(self, *_):
        driver.fake_launch(self.name.encode(), 0)


def benchmark(launch, quantiles):
    for _ in range(5):
        launch()
    return [1.0] * len(quantiles)


triton.runtime.driver.set_active(
    types.SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 80, 32),
        launcher_cls=Launcher,
        utils=types.SimpleNamespace(
            get_device_properties=lambda _: {"max_shared_mem": 1 << 16},
            load_binary=lambda *_: (1, 1, 8, 0, 1024),
        ),
    )
)


@triton.jit
def idle(size: tl.constexpr):
    pass


compiled = idle[(1,)](size=1)
compiled[(1, 1, 1)](1)
assert compiled.run.name == "idle"
configs = [triton.Config({"size": size}) for size in (1, 2)]
tuned = triton.autotune(configs, key=[], do_bench=benchmark)(idle)
tuned[(1,)]()
