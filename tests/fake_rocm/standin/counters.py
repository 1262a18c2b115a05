"""The pretend GPU's counters. Each value follows from the kernel's duration in nanoseconds."""

import re
from collections import Counter as Tally
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import mul

SLOTS = {"SQ": 8, "GRBM": 2, "TCC": 4, "TCP": 4}


@dataclass(frozen=True)
class Counter:
    name: str
    description: str
    value: Callable[[int], float]
    expression: str = ""
    instances: int = 1

    @property
    def block(self) -> str:
        return "" if self.expression else self.name.split("_")[0]

    @property
    def registers(self) -> list[str]:
        return re.findall(r"\b(?:SQ|GRBM|TCC|TCP)_\w+", self.expression or self.name)


def instructions() -> list[Counter]:
    """A nanosecond has 128 FLOPs in float32, and 1,024 on the matrix cores in bfloat16."""
    vector = product("ADD MUL TRANS FMA".split(), "F16 F32 F64".split())
    matrix = product(["MFMA_MOPS"], "F16 BF16 F32 F64 I8 F8".split())
    rates = {("FMA", "F32"): 1, ("MFMA_MOPS", "BF16"): 2}
    return [
        Counter(
            "SQ_INSTS_VALU_{}_{}".format(*kind),
            "Instructions of one kind and type.",
            partial(mul, rates.get(kind, 0)),
            instances=4,
        )
        for kind in [*vector, *matrix]
    ]


def first_cache() -> list[Counter]:
    """Half of the accesses hit."""
    rates = {"TOTAL_CACHE_ACCESSES": 8, "TCC_READ_REQ": 3, "TCC_WRITE_REQ": 1}
    rates |= {"TCC_ATOMIC_WITH_RET_REQ": 0, "TCC_ATOMIC_WITHOUT_RET_REQ": 0}
    return [
        Counter(f"TCP_{name}_sum", "L1 requests.", partial(mul, rate), f"reduce(TCP_{name},sum)")
        for name, rate in rates.items()
    ]


ALL = {
    counter.name: counter
    for counter in [
        Counter("SQ_WAVES", "Waves started.", lambda ns: ns / 10, instances=4),
        Counter("SQ_INSTS_VALU", "Vector instructions issued.", lambda ns: 3 * ns, instances=4),
        Counter("GRBM_GUI_ACTIVE", "Cycles in which the GPU is busy.", lambda ns: 2 * ns),
        Counter("TCC_HIT_sum", "Hits in the L2 cache.", lambda ns: 3 * ns, "reduce(TCC_HIT,sum)"),
        Counter("TCC_MISS_sum", "Misses in the L2 cache.", lambda ns: ns, "reduce(TCC_MISS,sum)"),
        Counter(
            "FETCH_SIZE",
            "Kilobytes read from video memory.",
            lambda ns: ns / 4,
            "(TCC_BUBBLE_sum*128+TCC_EA0_RDREQ_sum*64+TCC_EA0_RDREQ_32B_sum*32)/1024",
        ),
        Counter(
            "WRITE_SIZE",
            "Kilobytes written to video memory.",
            lambda ns: ns / 8,
            "(TCC_EA0_WRREQ_sum*32+TCC_EA0_WRREQ_64B_sum*64)/1024",
        ),
        Counter(
            "L2CacheHit",
            "The percentage of requests that hit in the L2 cache.",
            lambda ns: 75,
            "100*reduce(TCC_HIT,sum)/(reduce(TCC_HIT,sum)+reduce(TCC_MISS,sum))",
        ),
        *instructions(),
        *first_cache(),
        Counter(
            "OccupancyPercent",
            "Resident waves, as a percentage of the most.",
            lambda ns: 40,
            "400*reduce(SQ_WAVE_CYCLES,sum)/reduce(GRBM_GUI_ACTIVE,max)/CU_NUM/32",
        ),
        Counter(
            "VALUBusy",
            "The percentage of the time in which vector instructions run.",
            lambda ns: min(100, ns / 100),
            "100*reduce(SQ_ACTIVE_INST_VALU,sum)/CU_NUM/reduce(GRBM_GUI_ACTIVE,max)",
        ),
    ]
}


def names_in(words: str) -> list[str]:
    return sorted(set(words.removeprefix("pmc:").replace(",", " ").split()))


def known(names: list[str]) -> list[Counter]:
    return [ALL[name] for name in names if name in ALL]


def fit_one_pass(counters: list[Counter]) -> bool:
    registers = {register for counter in counters for register in counter.registers}
    used = Tally(register.split("_")[0] for register in registers)
    return all(count <= SLOTS[block] for block, count in used.items())


def listing(old: bool) -> str:
    text = "GPU:0\nName:gfx942\n"
    for counter in ALL.values():
        fields = {
            "Name" if old else "Counter_Name": counter.name,
            "Description": counter.description,
            "Block": counter.block,
            "Expression": counter.expression,
            "Dimensions": f"DIMENSION_INSTANCE[0:{counter.instances - 1}]",
        }
        width = 0 if old else 20
        text += "".join(f"{key:{width}}:\t{value}\n" for key, value in fields.items() if value)
        text += "\n\n"
    return text
