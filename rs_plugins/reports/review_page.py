"""A review as a table, as a map layer, and as one page that needs no other file."""

import base64
import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from html import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from rs_plugins.formats.results import layers
from rs_plugins.imagery.scene import Scene
from rs_plugins.inference.sources import SceneSource
from rs_plugins.scoring.error_kinds import FOUND
from rs_plugins.scoring.review import Review

PAGE, TABLE, LAYER = "review.html", "review.csv", "review.gpkg"
PICTURES = 150
_SIDE, _LEAST_WINDOW = 224, 48
_LABEL_COLOUR, _DETECTION_COLOUR = "#3cff3c", "#ff32e6"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 1200px; padding: 0 1em }
section { overflow-x: auto }
table { border-collapse: collapse }
th, td { border-bottom: 1px solid #ddd; padding: .25em .7em; text-align: right }
th:first-child { text-align: left }
.matrix th + th { writing-mode: vertical-rl; rotate: 180deg; text-align: left }
.cases { display: grid; gap: 1em; grid-template-columns: repeat(auto-fill, 224px) }
figure { margin: 0; font-size: 13px; overflow-wrap: anywhere }
img { display: block }
mark { padding: 0 .3em }
"""
_MEANINGS = (
    "A <b>missed</b> label has no detection, and a <b>false</b> detection has no label. A "
    "<b>loose</b> detection is of the right object, with too little overlap. A <b>duplicate</b> "
    "lies on a label that another detection has answered."
)


class Heading(NamedTuple):
    title: str
    model: str
    thresholds: Mapping[str, float]


def _fields(review: Review, rows: np.ndarray) -> dict[str, np.ndarray]:
    names, detections = np.array([*review.classes, ""], object), review.detections[rows]
    return {
        "image": np.array(review.names, object)[review.images[rows]],
        "kind": review.kinds[rows],
        "labelled": names[review.labels.labels[rows]],
        "detected": names[detections.labels],
        "score": np.where(detections.labels >= 0, detections.scores.round(4), np.nan),
        "iou": review.iou[rows].round(3),
        "suspicion": review.suspicion[rows],
    }


def write_review(
    folder: Path, review: Review, sources: Sequence[SceneSource], heading: Heading
) -> None:
    rows = np.flatnonzero(review.kinds != FOUND)
    _write_table(folder / TABLE, review, rows)
    if any(each.place for each in sources):
        _write_layer(folder / LAYER, review, rows, sources)
    (folder / PAGE).write_text(_page(review, rows, sources, heading), "utf-8", "backslashreplace")


def _write_table(path: Path, review: Review, rows: np.ndarray) -> None:
    fields, subjects = _fields(review, rows), review.subjects[rows]
    corners = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow([*fields, *corners])
        for *cells, quad in zip(*fields.values(), subjects.quads.round(2).tolist(), strict=True):
            texts = [each and layers.as_text(each) for each in cells[:4]]
            table.writerow([*texts, *("" if np.isnan(each) else each for each in cells[4:]), *quad])


def _write_layer(
    path: Path, review: Review, rows: np.ndarray, sources: Sequence[SceneSource]
) -> None:
    rows = rows[np.argsort(review.images[rows], kind="stable")]
    rows = rows[np.array([each.place is not None for each in sources])[review.images[rows]]]
    by_image = review.subjects[rows].grouped(review.images[rows], len(sources))
    parts = [
        layers.Part(own, each.place)
        for own, each in zip(by_image, sources, strict=True)
        if each.place
    ]
    shapes, _, crs = layers.on_map(parts, review.classes)
    layers.write_layer(path, "review", shapes, _fields(review, rows), crs)


def _table(rows: Iterable[Sequence[str]]) -> str:
    header, *body = ([escape(cell) for cell in row] for row in rows)
    lines = ["".join(f"<th>{cell}</th>" for cell in header)]
    lines += [
        f"<th>{first}</th>" + "".join(f"<td>{cell}</td>" for cell in rest) for first, *rest in body
    ]
    return f"<section><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table></section>"


def _matrix(review: Review) -> str:
    names, lines = [escape(each) for each in (*review.classes, "nothing")], []
    for row, (name, counts) in enumerate(zip(names, review.confusion, strict=True)):
        cells = (
            f'<td style="background: hsl({210 if row == column else 10} 80% 50% / '
            f'{0.6 * (count / max(counts.sum(), 1)) ** 0.5:.2f})">{count or ""}</td>'
            for column, count in enumerate(counts)
        )
        lines.append(f"<tr><th>{name}</th>{''.join(cells)}</tr>")
    header = "".join(f"<th>{name}</th>" for name in ("labelled ↓ detected →", *names))
    return f'<section><table class="matrix"><tr>{header}</tr>{"".join(lines)}</table></section>'


def _crop(scene: Scene, review: Review, row: int) -> str:
    own = ((review.labels, _LABEL_COLOUR), (review.detections, _DETECTION_COLOUR))
    shown = [(each.points[row], colour) for each, colour in own if each.labels[row] >= 0]
    points, size = np.concatenate([each for each, _ in shown]), (scene.width, scene.height)
    side = max(_LEAST_WINDOW, round(1.8 * np.ptp(points, axis=0).max()))
    sides = np.minimum(side, size)
    corner = np.rint(points.mean(axis=0) - sides / 2).clip(0, size - sides).astype(int)
    zoom = _SIDE / sides.max()
    picture = Image.new("RGB", (_SIDE, _SIDE))
    picture.paste(
        Image.fromarray(scene.picture((*corner.tolist(), *(corner + sides).tolist()), zoom))
    )
    pen = ImageDraw.Draw(picture)
    for outline, colour in shown:
        outline = ((outline - corner) * zoom).clip(-1e4, 1e4)
        pen.line([*map(tuple, outline), tuple(outline[0])], colour, 2)
    picture.save(content := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return base64.b64encode(content.getvalue()).decode()


def _figures(review: Review, rows: np.ndarray, sources: Sequence[SceneSource]) -> str:
    crops: dict[int, str] = {}
    for image in np.unique(review.images[rows]):
        with sources[image].open() as scene:
            crops |= {row: _crop(scene, review, row) for row in rows[review.images[rows] == image]}
    figures = []
    columns = *_fields(review, rows).values(), review.subjects[rows].centres
    for row, image, kind, labelled, detected, score, _, _, (x, y) in zip(
        rows, *columns, strict=True
    ):
        lines = [
            labelled and f"labelled {labelled}",
            detected and f"detected {detected}, {score:.2f}",
            f"{image} at {x:.0f}, {y:.0f}",
        ]
        figures.append(
            f'<figure><img alt="" src="data:image/jpeg;base64,{crops[row]}"><figcaption>'
            f"<b>{kind.replace('_', ' ')}</b><br>"
            f"{'<br>'.join(escape(each) for each in lines if each)}"
            "</figcaption></figure>"
        )
    return "\n".join(figures)


def _page(
    review: Review, rows: np.ndarray, sources: Sequence[SceneSource], heading: Heading
) -> str:
    title, model, thresholds = heading
    listed = ", ".join(f"{name} {value:.3g}" for name, value in thresholds.items())
    totals = ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in review.totals.items())
    by_size = f"<h2>By size</h2>{_table(review.by_size())}" if review.has_sizes else ""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1>
<p>Made on {date.today()} with the model <b>{escape(model)}</b>.
Its score thresholds are: {escape(listed)}.</p>
<p>In {len(sources)} images: {totals}. {escape(" ".join(review.remarks))}</p><p>{_MEANINGS}</p>
<h2>By class</h2>{_table(review.by_class())}
{by_size}
<h2>Confusion matrix</h2>{_matrix(review)}
<h2>Likely label mistakes first</h2>
<p>These are {min(len(rows), PICTURES)} of the {len(rows)} disagreements, and {TABLE} has them all.
A label is <mark style="background: {_LABEL_COLOUR}">green</mark>, and a detection
<mark style="background: {_DETECTION_COLOUR}">pink</mark>.</p>
<div class="cases">{_figures(review, rows[:PICTURES], sources)}</div>
<h2>By image</h2>{_table(review.by_image())}
</html>
"""
