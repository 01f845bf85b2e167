"""The HTML report of one plan."""

from __future__ import annotations

import base64
import zlib
from typing import TYPE_CHECKING

import numpy as np

from tilesim.layouts.picture import GOLDEN, HUES, Picture, picture
from tilesim.program.profile import Profile, StepProfile
from tilesim.reports import profile_charts, rendering
from tilesim.reports.charts import Json
from tilesim.vocabulary import KINDS

if TYPE_CHECKING:
    from tilesim.compiler.plan import Plan

MOST_COPIES = 20
MOST_TENSORS = 1000


def profile_html(plan: Plan, title: str) -> str:
    """One page that needs no other file and no network."""
    profile, target, memory = plan.profile, plan.target, plan.profile.memory
    code = memory.by_kind["code_and_stack"]
    # The scopes of liveness, in the order of the page's control: the fullest tile, all tiles.
    scopes = [slice(memory.fullest_tile, memory.fullest_tile + 1), slice(None)]
    live = [
        {
            "code_and_stack": np.full(len(profile.steps), code[tiles].sum()),
            **memory.live_totals(tiles),
        }
        for tiles in scopes
    ]
    figures = {
        "memory": [profile_charts.memory_by_tile(profile, target)],
        "liveness": [
            profile_charts.liveness(kinds, target.bytes_per_tile * len(code[tiles]))
            for kinds, tiles in zip(live, scopes)
        ],
        "timeline": [profile_charts.timeline(profile)],
        "ops": [profile_charts.cycles_by(profile, attribute) for attribute in ("op", "label")],
    }
    if profile.exchange_bytes:
        figures["exchange"] = [profile_charts.exchange(profile, target)]
    copies = sorted(
        (step for step in profile.steps if step.kind == "copy"), key=lambda step: -step.cycles
    )
    data = {
        "figures": figures,
        "memoryTop": profile_charts.HEADROOM * max(profile.max_tile_bytes, 1),
        "kinds": {kind: style._asdict() for kind, style in KINDS.items()},
        "steps": [f"{step.kind.replace('_', ' ')} for {step.label}" for step in profile.steps],
        "peaks": [int(np.sum(list(kinds.values()), axis=0).argmax()) for kinds in live],
        "variables": _variables(profile, scopes),
        **_tensors(plan, copies[:MOST_COPIES]),
    }
    return rendering.page(
        "profile.html",
        title=title,
        plan=plan,
        profile=profile,
        target=target,
        options=vars(plan.options),
        copies=copies,
        most_copies=MOST_COPIES,
        places={tensor["name"]: place for place, tensor in enumerate(data["tensors"])},
        data=data,
    )


def _variables(profile: Profile, scopes: list[slice]) -> list[Json]:
    """Lifetimes, from which the page lists what is live at any step."""
    return [
        {
            "name": variable.name,
            "kind": variable.kind,
            "steps": [first, last],
            "bytes": [int(variable.bytes[tiles].sum()) for tiles in scopes],
        }
        for variable, first, last in profile.memory.lifetimes()
    ]


def _tensors(plan: Plan, copies: list[StepProfile]) -> Json:
    """Tensors and their pictures. Too many are cut to those of `copies`, and the largest."""
    copied = {name for step in copies for name in step.tensors}
    ranked = sorted(plan.tensors, key=lambda tensor: (tensor.name not in copied, -tensor.size))
    shown = set(ranked[:MOST_TENSORS])
    chosen = [tensor for tensor in plan.tensors if tensor in shown]
    layouts = {plan.layout(tensor).key: plan.layout(tensor) for tensor in chosen}
    places = {key: place for place, key in enumerate(layouts)}
    return {
        "tensors": [
            {
                "name": tensor.name,
                "type": f"{tensor.dtype} {tensor.shape}",
                "picture": places[plan.layout(tensor).key],
                "explanation": plan.explain(tensor),
            }
            for tensor in chosen
        ],
        "pictures": [_packed(picture(layout)) for layout in layouts.values()],
        "palette": {"hues": HUES, "turn": GOLDEN, "tiles": plan.target.tiles},
    }


def _packed(drawn: Picture) -> Json:
    # Differences between neighbours repeat far more than tile numbers do, so they deflate well.
    differences = np.diff(drawn.tiles.ravel(), prepend=0).astype("<i4")
    return {
        "caption": drawn.caption,
        "down": [indices.tolist() for indices in drawn.indices[: drawn.split]],
        "across": [indices.tolist() for indices in drawn.indices[drawn.split :]],
        "differences": base64.b64encode(zlib.compress(differences.tobytes())).decode(),
    }
