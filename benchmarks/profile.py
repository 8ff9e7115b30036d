"""Shows where the time goes in the trace that a trainer saved under --profile, on a CPU.

./bazel run //benchmarks:profile -- --workdir runs/books
"""

import collections
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from jax.profiler import ProfileData

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, run_tool

_IDLE, _OTHER, _PLAIN_COPY = "idle", "elementwise", "copy"
# XLA names a fusion after its operations, of which the last decides here.
_KINDS = {
    "products": r"(ynn_fusion|dot|dot_general)",
    "reductions": r".*reduce(-window|_fusion)?",
    "copies": r".*(copy|slice|concatenate|transpose|pad|gather|scatter|sort)(_bitcast)?(_fusion)?",
}
_CONTAINERS = r"while|cond|conditional|call"
KINDS = [*_KINDS, _OTHER, _IDLE]


def shares(folder: Path) -> dict[str, float]:
    """Returns each kind's share of the time in the last trace under `folder`, if on a CPU."""
    traces = sorted(folder.rglob("*.xplane.pb"))
    require(traces, f"{folder} has no trace. Train with --profile.")
    operations = list(_operations(traces[-1]))
    return _divided(operations) if operations else {}


def _operations(trace: Path) -> Iterator[tuple[float, float, str]]:
    planes = (x for x in ProfileData.from_file(str(trace)).planes if x.name == "/host:CPU")
    events = [(x, dict(x.stats)) for plane in planes for line in plane.lines for x in line.events]
    # An operation that hands its work to other threads ends with a second event, linked by an id.
    ends = {stats["_c"]: x.end_ns for x, stats in events if x.name.startswith("end: ")}
    for event, stats in events:
        name = re.sub(r"(\.\d+|\.clone)+$", "", event.name)
        if "hlo_op" in stats and not re.fullmatch(_CONTAINERS, name):
            kinds = (kind for kind, names in _KINDS.items() if re.fullmatch(names, name))
            kind = name if name == _PLAIN_COPY else next(kinds, _OTHER)
            yield event.start_ns, ends.get(stats.get("_p"), event.end_ns), kind


def _divided(operations: Iterable[tuple[float, float, str]]) -> dict[str, float]:
    """Operations that work at the same time share it equally."""
    edges = sorted(
        x for start, end, kind in operations for x in ((start, 1, kind), (end, -1, kind))
    )
    running: collections.Counter[str] = collections.Counter()
    spent, last = dict.fromkeys(KINDS, 0.0), edges[0][0]
    for time, change, kind in edges:
        active = _working(+running)
        for name, count in active.items():
            spent[name] += (time - last) * count / active.total()
        running[kind], last = running[kind] + change, time
    return {kind: time / (last - edges[0][0]) for kind, time in spent.items()}


def _working(running: collections.Counter[str]) -> collections.Counter[str]:
    """Beside a product the rest only waits, and a plain copy waits beside anything."""
    if running["products"]:
        return collections.Counter(["products"])
    copies = running.pop(_PLAIN_COPY, 0)
    return running or collections.Counter(["copies" if copies else _IDLE])


def main(flags: Flags) -> None:
    found = shares(Path(flags.workdir))
    require(found, "No operation in the trace ran on a CPU. Open it in XProf.")
    for kind, share in found.items():
        print(f"{kind:12}{share:4.0%}")


if __name__ == "__main__":
    run_tool(__doc__, [Flag("workdir", str, "The run folder.", required=True)], main)
