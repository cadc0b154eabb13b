"""`tvm.contrib.tedd`: pictures of a schedule, in Graphviz's DOT language."""

from __future__ import annotations

import importlib
import subprocess

from ....ir.errors import ArgumentError, TargetError
from ....ir.tensor import IterVar
from ....runtime.paths import FileName, user_path
from ....schedule.schedule import Schedule
from ....schedule.stage import Stage

__all__ = ["viz_dataflow_graph", "viz_itervar_relationship_graph", "viz_schedule_tree"]

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "", "\0": "", "&": "&amp;"})


def _quoted(*lines: str) -> str:
    return '"' + "\n".join(lines).translate(_ESCAPES) + '"'


def _stages(schedule: Schedule) -> dict[Stage, str]:
    """A node name for each stage. Users' names appear only in labels."""
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"cannot draw {schedule!r}", "give a schedule")
    return {stage: f"stage{number}" for number, stage in enumerate(schedule.stages)}


def _title(stage: Stage) -> str:
    notes = [*filter(None, [stage.scope]), *(["inlined"] * stage.storage.inlined)]
    return stage.origin_op.name + (f" ({', '.join(notes)})" if notes else "")


def _axis(stage: Stage, axis: IterVar) -> str:
    plan, notes = stage.loops, ["reduce"] * (axis.iter_type == IterVar.CommReduce)
    if axis in plan.kinds:
        notes.append(plan.kinds[axis][0])
    if axis in plan.threads:
        notes.append(plan.threads[axis][0].thread_tag)
    return axis.name + (f" ({', '.join(notes)})" if notes else "")


def _deliver(lines: list[str], show_svg: bool, path: FileName, as_string: bool) -> str | None:
    text = "\n    ".join(["digraph {", "node [shape=box]", *lines]) + "\n}\n"
    if path:
        user_path(path).write_text(text, encoding="utf-8")
    if show_svg:
        try:
            display = importlib.import_module("IPython.display")
            drawn = subprocess.run(
                ["dot", "-Tsvg"], input=text.encode(), capture_output=True, check=True
            )
        except (ImportError, OSError, subprocess.CalledProcessError) as error:
            raise TargetError(
                f"cannot show the picture: {error}",
                "install IPython and Graphviz, or give dot_file_path",
            ) from None
        display.display(display.SVG(drawn.stdout))
    return text if as_string else None


def viz_dataflow_graph(
    sch: Schedule,
    show_svg: bool = False,
    dot_file_path: FileName = "",
    output_dot_string: bool = False,
) -> str | None:
    """The stages, with an arrow from each to those that read it."""
    names, lines = _stages(sch), []
    for stage, name in names.items():
        shapes = [f"{each.dtype}{each.shape}" for each in stage.op.outputs]
        lines.append(f"{name} [label={_quoted(_title(stage), *shapes)}]")
        lines += [f"{names[sch[tensor]]} -> {name}" for tensor in stage.op.input_tensors]
    return _deliver(lines, show_svg, dot_file_path, output_dot_string)


def viz_schedule_tree(
    sch: Schedule,
    show_svg: bool = False,
    dot_file_path: FileName = "",
    output_dot_string: bool = False,
) -> str | None:
    """The stages and their loops, with an arrow from each to where it is computed."""
    names, lines = _stages(sch), ["rankdir=BT", "ROOT [shape=oval]"]
    for stage, name in names.items():
        loops = [_axis(stage, axis) for axis in stage.leaf_iter_vars]
        lines.append(f"{name} [label={_quoted(_title(stage), *loops)}]")
        site = stage.storage.computed_at
        if site is not None and site.op is not None and site.axis is not None:
            lines.append(f"{name} -> {names[sch[site.op]]} [label={_quoted(site.axis.name)}]")
        elif not stage.storage.inlined:
            lines.append(f"{name} -> ROOT")
    return _deliver(lines, show_svg, dot_file_path, output_dot_string)


def viz_itervar_relationship_graph(
    sch: Schedule,
    show_svg: bool = False,
    dot_file_path: FileName = "",
    output_dot_string: bool = False,
) -> str | None:
    """For each stage, the splits and fuses that lead from its axes to its loops."""
    lines = []
    for stage, name in _stages(sch).items():
        axes = {axis: f"{name}_axis{number}" for number, axis in enumerate(stage.all_iter_vars)}
        inside = [f"{node} [label={_quoted(_axis(stage, axis))}]" for axis, node in axes.items()]
        for number, relation in enumerate(stage.relations):
            step = f"{name}_step{number}"
            inside.append(f"{step} [shape=oval, label={type(relation).__name__}]")
            inside += [f"{axes[axis]} -> {step}" for axis in relation.sources]
            inside += [f"{step} -> {axes[axis]}" for axis in relation.results]
        body = [f"    {line}" for line in (f"label={_quoted(_title(stage))}", *inside)]
        lines += [f"subgraph cluster_{name} {{", *body, "}"]
    return _deliver(lines, show_svg, dot_file_path, output_dot_string)
