"""The migration of choices in format 1.

They name the tensors that the passes of that release made. Some of those, such as casts to half,
the steps of an optimiser and copies between chips, are now others.
"""

from __future__ import annotations

from collections.abc import Hashable

from tilesim.base.errors import Error
from tilesim.graph.tensor import Node
from tilesim.layouts.plain_form import decode_layout, encode_layout
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.ops.indexing.tables import Gather
from tilesim.strategies.placement import Placement
from tilesim.strategies.rules import by_rule
from tilesim.strategies.saved.subject import Record

MADE_BY_TRAINING = ("backward/", "update/")


def comparable(file: Record, subject: Record) -> tuple[Record, Record]:
    """Of a step of training, only the model's own inputs and ops are as they were."""
    is_step = any(each["name"].startswith(MADE_BY_TRAINING) for each in subject["graph"])
    if file["format"] != 1 or not is_step:
        return file, subject
    both = {each["name"] for each in file["graph"]} & {each["name"] for each in subject["graph"]}

    def model(record: Record) -> Record:
        entries = [
            {key: value for key, value in each.items() if key != "inputs"}
            for each in record["graph"]
            if each["op"] == "input" or (each["name"] in both and "inputs" in each)
            if not each["name"].startswith(MADE_BY_TRAINING)
        ]
        return {**record, "graph": entries}

    return model(file), model(subject)


def migrated(file: Record, schedule: Schedule, planner: Planner) -> Record:
    """What has gone is left out, and `unwind` chooses for what is new."""
    options = planner.options
    if not (schedule.graph.training or options.precision == "half" or planner.target.chips > 1):
        return file
    then = {each["name"]: each for each in file["graph"]}
    now = {each.name: each for each in schedule.tensors}

    def fits(name: str, layout: str) -> bool:
        try:
            return bool(
                name in now and decode_layout(file["layouts"][layout], now[name].shape, name)
            )
        except Error:
            return False

    def is_same_op(name: str) -> bool:
        if name not in now or (node := now[name].producer) is None:
            return False
        saved = then.get(name, {"op": node.written.op, "shape": list(now[name].shape)})
        return bool(saved["op"] == node.written.op and saved["shape"] == list(now[name].shape))

    tensors = {name: layout for name, layout in file["tensors"].items() if fits(name, layout)}
    layouts = dict(file["layouts"])
    if missing := [each for each in schedule.free if each.name not in tensors]:
        given = {
            x: (decode_layout(layouts[tensors[x.name]], x.shape, x.name), "")
            for x in schedule.free
            if x.name in tensors
        }
        chosen = by_rule.place(schedule, planner.without_constants(), "unwind", given).layouts
        for tensor in missing:
            tensors[tensor.name] = tensor.name
            layouts[tensor.name] = encode_layout(chosen[tensor])
    has_order = file["order"] and all(x.outputs[0].name in file["order"] for x in schedule.nodes)
    return {
        **file,
        "tensors": tensors,
        "layouts": layouts,
        "remaps": {name: layout for name, layout in file["remaps"].items() if fits(name, layout)},
        "ops": {name: each for name, each in file["ops"].items() if is_same_op(name)},
        "order": file["order"] if has_order else None,
    }


def split_of_then(placement: Placement, node: Node) -> Hashable:
    """For a gather whose split the file leaves out: the fastest that takes its table as it lies.

    The planner now makes another choice, for which a whole table would be rearranged at each run.
    """
    if not isinstance(node.op, Gather) or not all(x.size for x in node.inputs):
        return None
    lying, planner = placement.placed[node.inputs[0]].layout, placement.planner
    ways = sorted(node.op.splits(planner.site(node)), key=lambda x: (not x.is_chosen, x.cycles))
    fitting = (way for way in ways if planner.wish(node, 0, {}, way.option) == lying)
    return next((None if way.is_chosen else way.option for way in fitting), None)
