"""The metrics as a table, CSV or JSON, and the scores as CSV. Each yields its text in pieces."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import batchpca as bp
from batchpca.cli.analysis import Analysis
from batchpca.cli.terminal import printable
from batchpca.numerics.tile import spans_of
from batchpca.tidy import PER_COMPONENT

MOST_ITEMS_SHOWN = 20

_METRICS = (*PER_COMPONENT, "noise_variance", "total_variance", "n_components", "valid", "status")
_MODEL = ("n_samples", "components", "mean", "scale")
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_CHUNK = 1024


def _listed(array: Any) -> Any:
    """Return nested lists, with None for NaN, which JSON and spreadsheets lack."""
    is_finite = np.isfinite(array)
    return (array if is_finite.all() else np.where(is_finite, array, np.array(None))).tolist()


def _items(analysis: Analysis, names: Iterable[str]) -> Iterator[dict[str, Any]]:
    arrays = {name: analysis.flat(name) for name in names}
    if "mean" in arrays and np.any(analysis.dataset.origin):
        arrays["mean"] = arrays["mean"] + analysis.dataset.origin
    for chunk in spans_of(analysis.size, _CHUNK):
        fields = {"index": analysis.item_names(chunk)} if analysis.result.shape else {}
        fields |= {name: _listed(array[chunk]) for name, array in arrays.items()}
        for values in zip(*fields.values(), strict=True):
            item = dict(zip(fields, values, strict=True))
            for name in item.keys() & {*PER_COMPONENT, "components"}:
                del item[name][item["n_components"] :]
            yield item


def _components(item: dict[str, Any]) -> list[tuple[Any, ...]]:
    if not item["valid"]:
        return []
    columns = [item[name] for name in PER_COMPONENT]
    return [(j, *numbers) for j, numbers in enumerate(zip(*columns, strict=True), 1)]


def as_table(analysis: Analysis) -> Iterator[str]:
    line = "{:>9}  {:>18}  {:>8}  {:>10}  {:>14}"
    heading = line.format(
        "component", "explained_variance", "ratio", "cumulative", "noise_variance"
    )
    names = [analysis.item_heading, *analysis.item_names(slice(None))]
    names = [printable(str(name)) for name in names]
    width = max(map(len, names))
    starts = (f"{name:>{width}}  " * bool(analysis.result.shape) for name in names)
    yield f"{next(starts)}{heading}\n"
    for start, item in zip(starts, _items(analysis, _METRICS), strict=True):
        if not item["valid"]:
            yield f"{start}no result: {bp.Status(item['status']).name}\n"
            continue
        noise = f"{item['noise_variance']:.7g}"
        if not item["n_components"]:
            yield start + line.format("none", "", "", "", noise) + "\n"
        for j, variance, ratio, cumulative in _components(item):
            cells = f"{variance:.7g}", f"{ratio:.6f}", f"{cumulative:.6f}"
            yield (
                start + line.format(j, *cells, noise * (j == item["n_components"])).rstrip() + "\n"
            )


def as_summary(analysis: Analysis) -> Iterator[str]:
    valid = analysis.flat("valid")
    counts = analysis.flat("n_components")[valid]
    yield f"{analysis.size} items, {valid.sum()} valid; --format csv or json lists them all\n"
    line = "{:<28}" + "  {:>12}" * 5 + "\n"
    yield line.format("", "min", "5%", "median", "95%", "max")

    def spread(name: str, values: Any) -> str:
        return line.format(name, *(f"{x:.6g}" for x in np.percentile(values, [0, 5, 50, 95, 100])))

    yield spread("n_components", counts)
    for name in PER_COMPONENT:
        for j in range(counts.max()):
            # Items that keep fewer components hold padding there.
            yield spread(f"{name} {j + 1}", analysis.flat(name)[:, j][valid][counts > j])
    for name in "noise_variance", "total_variance":
        yield spread(name, analysis.flat(name)[valid])


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = printable(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    # The csv module would leave a semicolon bare, where some spreadsheets start a new cell.
    return '"' + text.replace('"', '""') + '"' if re.search('[",;]', text) else text


def _csv_line(values: Iterable[Any]) -> str:
    return ",".join(map(_cell, values)) + "\n"


def as_csv(analysis: Analysis) -> Iterator[str]:
    heading = [analysis.item_heading] * bool(analysis.result.shape)
    shared = "noise_variance", "total_variance"
    yield _csv_line([*heading, "component", *PER_COMPONENT, *shared, "status"])
    for item in _items(analysis, _METRICS):
        start = _cell(item["index"]) + "," if heading else ""
        end = _csv_line([*map(item.get, shared), bp.Status(item["status"]).name])
        for numbers in _components(item) or [("",) * 4]:
            yield f"{start}{','.join(map(str, numbers))},{end}"


def as_json(analysis: Analysis) -> Iterator[str]:
    result = analysis.result
    about = {"backend": result.backend, "shape": result.shape}
    model = [name for name in _MODEL if getattr(result, name, None) is not None]
    if model:
        about["feature_names"] = analysis.dataset.names
    yield json.dumps(about)[:-1] + ', "items": ['
    for i, item in enumerate(_items(analysis, [*_METRICS, *model])):
        item["status"] = bp.Status(item["status"]).name
        yield ("," if i else "") + "\n" + json.dumps(item, allow_nan=False)
    yield "\n]}\n"


def scores_as_csv(analysis: Analysis) -> Iterator[str]:
    dataset, (scores, rows, items) = analysis.dataset, _scores(analysis)
    is_stack = dataset.values.ndim > 2
    labels = [label.name for label in dataset.labels]
    labels.append(dataset.line_word + "_" * (dataset.line_word in labels))
    yield _csv_line(["item"] * is_stack + labels + [f"PC{j + 1}" for j in range(scores.shape[1])])
    names = analysis.item_names(slice(None)) if is_stack else []
    counts = analysis.flat("n_components")
    for chunk in spans_of(len(scores), _CHUNK):
        columns: list[Any] = [label.texts(rows[chunk]) for label in dataset.labels]
        columns.append(dataset.lines[rows[chunk]].tolist())
        if is_stack:
            columns.insert(0, [names[i] for i in items[chunk]])
        is_kept = np.arange(scores.shape[1]) < counts[items[chunk], None]
        columns += _listed(np.where(is_kept, scores[chunk], np.nan).T)
        yield from map(_csv_line, zip(*columns, strict=True))


def _scores(analysis: Analysis) -> tuple[Any, Any, Any]:
    """Return a table of scores, and the row and the item behind each of its lines."""
    result, values, groups = analysis.result, analysis.dataset.values, analysis.dataset.groups
    rows, items = np.arange(values.shape[-2]), np.arange(analysis.size)
    if analysis.rows is not None:
        return result.transform(values[analysis.rows, None])[:, 0], analysis.rows, items
    if groups:
        by_group = np.concatenate(result.transform(bp.groups(values, groups.codes)))
        scores = np.empty_like(by_group)
        scores[np.argsort(groups.codes, kind="stable")] = by_group
        return scores, rows, groups.codes
    scores = result.transform(values)
    scores = scores.reshape(math.prod(scores.shape[:-1]), scores.shape[-1])
    return scores, np.tile(rows, len(items)), np.repeat(items, len(rows))
