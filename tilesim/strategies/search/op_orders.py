"""Other orders of the ops, in which less is live at once."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.owners import Owners, is_alias, live_bytes
from tilesim.lowering.schedule import Schedule

Order = Sequence[int]  # of the schedule's units


def leanest_order(schedule: Schedule) -> list[Node] | None:
    """None if no order is found that has a lower peak than the present one."""
    flow = _Flow(schedule)
    present = range(len(flow.units))
    best = min([present, *map(flow.between_loops, (flow.lazy, flow.greedy))], key=flow.peak)
    return None if best is present else [node for unit in best for node in flow.units[unit]]


class _Flow:
    """The tensors with memory of their own that each unit touches, and the units that it needs."""

    def __init__(self, schedule: Schedule) -> None:
        self.units = schedule.units()
        self._touched: list[set[Tensor]] = []
        self._needs: list[set[int]] = []
        owners = Owners(schedule.nodes)

        def changing(tensors: Iterable[Tensor]) -> set[Tensor]:
            return {each for each in owners.of_all(tensors) if not schedule.is_resident(each)}

        maker = {x: at for at, unit in enumerate(self.units) for node in unit for x in node.outputs}
        for number, unit in enumerate(self.units):
            working = [node for node in unit if not is_alias(node)]
            self._touched.append(changing(x for y in working for x in (*y.inputs, *y.outputs)))
            inputs = (tensor for node in unit for tensor in node.inputs)
            self._needs.append({maker[each] for each in inputs if each in maker} - {number})
        self._shown = changing(schedule.outputs.values())
        self._uses = Counter(itertools.chain(*self._touched, self._shown))

    def peak(self, order: Order) -> int:
        places = [(x, place) for place, unit in enumerate(order) for x in self._touched[unit]]
        first, last = dict(reversed(places)), dict(places) | dict.fromkeys(self._shown, len(order))
        lives = ((place, last[x], x.nbytes) for x, place in first.items())
        return int(live_bytes(lives, len(order) + 1).max())

    def between_loops(self, ordered: Callable[[Order], Iterator[int]]) -> Order:
        """A loop overwrites what it carries, so nothing may move across one."""
        numbers, order = range(len(self.units)), list[int]()
        for is_loop, group in itertools.groupby(numbers, self._is_loop):
            run = list(group)
            order += run if is_loop else ordered(run)
        return order

    def lazy(self, run: Order) -> Iterator[int]:
        """Each unit just before it is needed, after the longest chain that is needed with it."""
        depth: dict[int, int] = {}
        for unit in run:
            depth[unit] = 1 + max((depth.get(each, 0) for each in self._needs[unit]), default=0)
        needed = {each for unit in run for each in self._needs[unit]}
        stack, waiting = [unit for unit in reversed(run) if unit not in needed], set(run)
        while stack:
            if missing := self._needs[stack[-1]] & waiting:
                stack += sorted(missing, key=lambda each: (depth[each], -each))
            elif (unit := stack.pop()) in waiting:
                waiting.remove(unit)
                yield unit

    def greedy(self, run: Order) -> Iterator[int]:
        """Next, the unit that added least to what was live when it became ready."""
        left, members = self._uses.copy(), set(run)
        missing = {unit: self._needs[unit] & members for unit in run}
        takers = defaultdict(list)
        for unit in run:
            for each in missing[unit]:
                takers[each].append(unit)

        def entry(unit: int) -> tuple[int, int]:
            born, freed = self._change(unit, left)
            return born - freed, unit

        ready = sorted(entry(unit) for unit in run if not missing[unit])
        while ready:
            _, unit = heapq.heappop(ready)
            yield unit
            left.subtract(self._touched[unit])
            for taker in takers[unit]:
                missing[taker].remove(unit)
                if not missing[taker]:
                    heapq.heappush(ready, entry(taker))

    def _is_loop(self, unit: int) -> bool:
        return self.units[unit][0].has_side_effects

    def _change(self, unit: int, left: Counter[Tensor]) -> tuple[int, int]:
        """The bytes that a unit touches first, and those that it touches last."""
        sizes = {tensor: tensor.nbytes for tensor in self._touched[unit]}
        born = sum(size for tensor, size in sizes.items() if left[tensor] == self._uses[tensor])
        return born, sum(size for tensor, size in sizes.items() if left[tensor] == 1)
