"""The whole job on generated scenes."""

from pathlib import Path

from rs_plugins.api.loading import load_model
from rs_plugins.api.training import train
from rs_plugins.datasets.synthetic import write_dataset
from rs_plugins.files.outputs import refuse_to_replace, staged
from rs_plugins.imagery.drawing import write_png
from rs_plugins.reports.pictures import contact_sheet
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report


def run_demo(out: Path) -> tuple[Report | CountReport | None, Path]:
    """Return the score on held-out scenes, and the path of a picture of six of them."""
    data, picture = out / "data", out / "detections.png"
    refuse_to_replace([data, picture, out / "model.pth"], "Choose another --out.")
    with staged(data) as scratch:
        write_dataset(scratch, train=200, val=40)
    report = train("ape_demo.py", data, out)

    model = load_model(out / "model.pth")
    found = [model.detect(image) for image in sorted(data.glob("val/images/*"))[:6]]
    with staged(out) as scratch:
        write_png(scratch / picture.name, contact_sheet(found))
    return report, picture
