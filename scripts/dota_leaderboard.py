"""From a DOTA download, through training and testing, to a checked zip and a table of results.

The same command goes on after an interruption. Several configs or seeds make an ensemble.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from rs_plugins import cli
from rs_plugins.errors import InputError, RsPluginsError
from rs_plugins.files.listing import is_image, unique_names, visible_files
from rs_plugins.files.outputs import staged
from rs_plugins.formats.labels.dota import CLASSES
from rs_plugins.scoring.folders import score_folder

SPLITS = {"train": ("train",), "val": ("val",), "test": ("test", "test-dev")}
# These folders hold horizontal boxes, and each image's source and date.
_NOT_LABELS = re.compile(r"hbb|task2|meta")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("download", type=Path, help="holds train/, val/ and test/, zipped or not")
    parser.add_argument("configs", type=Path, nargs="+", metavar="CONFIG")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--protocol", choices=list(CLASSES), default="dota-v1.0")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="a model for each")
    parser.add_argument("--trainval", action="store_true", help="also train on val")
    parser.add_argument("--scales", nargs="+", default=["1"], help="test at each, and vote")
    parser.add_argument("--tta", action="store_true", help="also test turned and flipped")
    parser.add_argument("--gpus", type=int, default=1, help="processes for torchrun")
    parser.add_argument("--cfg-options", nargs="+", default=[], metavar="K=V")
    return parser.parse_args(argv)


def unpacked_files(folder: Path, store: Path) -> dict[Path, str]:
    """Each file, in a zip or not, with the lower-case path that it was published under."""
    files = {}
    for path in visible_files(folder):
        published = path.relative_to(folder)
        if path.suffix.lower() != ".zip":
            files[path] = str(published).lower()
            continue
        target = store / published
        if not target.exists():
            partial = target.with_name(f".{target.name}")
            try:
                with zipfile.ZipFile(path) as archive:
                    archive.extractall(partial)
            except zipfile.BadZipFile as error:
                raise InputError(f"{path} is damaged ({error}). Download it again.") from None
            partial.rename(target)
        files |= {each: str(each.relative_to(store)).lower() for each in visible_files(target)}
    return files


def link_split(download: Path, split: str, version: str, out: Path, scratch: Path) -> None:
    """A folder of links to the split's images, and to the labels of this version."""
    folders = [
        path for name in SPLITS[split] for path in download.iterdir() if path.name.lower() == name
    ]
    if not folders:
        raise InputError(
            f"{download} has no {split}/ folder. Name the one that holds DOTA's splits."
        )
    folder = folders[-1] if version == "v2.0" else folders[0]
    files = unpacked_files(folder, out / "unpacked" / folder.name)
    # A zip that was also unpacked in place gives each file twice.
    images = {path.stem: path for path in files if is_image(path)}
    texts = {
        path: name
        for path, name in files.items()
        if name.endswith(".txt") and not _NOT_LABELS.search(name)
    }
    labels = {path.stem: path for path, name in texts.items() if version in name}
    labels = labels or {
        path.stem: path for path, name in texts.items() if not re.search(r"v\d\.\d", name)
    }
    if split != "test":
        if not labels:
            raise InputError(f"{folder} has no labels for DOTA {version}. Check --protocol.")
        # Later versions add images to the same folders.
        images = {name: path for name, path in images.items() if name in labels}
    for kind, paths in (("images", images), ("labelTxt", labels if split != "test" else {})):
        for path in unique_names(paths.values()).values():
            (scratch / split / kind).mkdir(parents=True, exist_ok=True)
            (scratch / split / kind / path.name).symlink_to(path.resolve())


def run(*words: object, processes: int = 1) -> None:
    command = list(map(str, words))
    print("rs-plugins", *command, file=sys.stderr, flush=True)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    launch = [*torchrun, f"--nproc_per_node={processes}", "-m", "rs_plugins", *command]
    if status := subprocess.call(launch) if processes > 1 else cli.main(command):
        sys.exit(status)


def once(target: Path, *words: object, processes: int = 1) -> Path:
    """Run a command whose ``--out`` is a folder, unless it has finished before."""
    if not target.exists():
        working = target.with_name(f"{target.name}.unfinished")
        run(*words, "--out", working, "--overwrite", processes=processes)
        working.rename(target)
    return target


def keep_settings(args: argparse.Namespace) -> None:
    """Refuse a folder whose models were trained with other settings than this command's."""
    path = args.out / "settings.json"
    settings = dict(
        version=1, protocol=args.protocol, trainval=args.trainval, options=args.cfg_options
    )
    if not path.exists():
        if args.out.exists() and visible_files(args.out):
            raise InputError(f"{args.out} holds other files. Choose another --out.")
        with staged(args.out) as scratch:
            (scratch / path.name).write_text(json.dumps(settings))
    elif json.loads(path.read_text()) != settings:
        raise InputError(f"{args.out} was trained with {path.read_text()}. Choose another --out.")


def train_models(args: argparse.Namespace, data: Path) -> dict[str, Path]:
    options = [f"val_evaluator.protocol={args.protocol}", *args.cfg_options]
    models = {}
    for name, config in unique_names(args.configs).items():
        for seed in args.seeds:
            folder = models[f"{name}-seed{seed}"] = args.out / "models" / f"{name}-seed{seed}"
            if not (folder / "model.pth").exists():
                splits = ["--trainval"] * args.trainval
                settings = ["--cfg-options", f"randomness.seed={seed}", *options]
                command = ["train", config, "--data", data, "--work-dir", folder, "--resume"]
                run(*command, *splits, *settings, processes=args.gpus)
    return models


def results_table(runs: dict[str, Path], args: argparse.Namespace, testing: str) -> str:
    rows = [
        ["model", "task", "mAP", *CLASSES[args.protocol]],
        ["---"] * (3 + len(CLASSES[args.protocol])),
    ]
    for name, folder in runs.items():
        for task in (1, 2):
            report = score_folder(folder / "val", args.out / "data/val", args.protocol, task=task)
            cells = [
                f"{100 * report.ap[each]:.2f}" if each in report.ap else ""
                for each in CLASSES[args.protocol]
            ]
            rows.append([name, str(task), f"{100 * report.mean_ap:.2f}", *cells])
    caveat = " The models were trained on val too, so these flatter them." * args.trainval
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{args.protocol} val, tested at {testing}.{caveat}\n\n{table}"


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_arguments(argv)
    if not args.download.is_dir():
        raise InputError(f"{args.download} is not a folder.")
    keep_settings(args)
    data, scratch = args.out / "data", args.out / "data.unfinished"
    if not data.exists():
        shutil.rmtree(scratch, ignore_errors=True)
        for split in SPLITS:
            link_split(args.download, split, args.protocol.removeprefix("dota-"), args.out, scratch)
        scratch.rename(data)

    testing = "-".join(
        ["scales", *(f"{float(scale):g}" for scale in args.scales), *["tta"] * args.tta]
    )
    views = ["--scales", *args.scales, *["--tta"] * args.tta]
    runs = {}
    for name, folder in train_models(args, data).items():
        runs[name] = folder / testing
        for split in ("val", "test"):
            command = ["predict", folder / "model.pth", data / split / "images", *views]
            once(runs[name] / split, *command, processes=args.gpus)
    final = next(iter(runs.values()))
    if len(runs) > 1:
        members = list(runs.values())
        final = runs["ensemble"] = args.out / "ensembles" / _name_of(list(runs)) / testing
        for split in ("val", "test"):
            once(final / split, "merge", *(each / split for each in members), "--vote")

    for task in (1, 2):
        archive, protocol = args.out / f"Task{task}.zip", ["--protocol", args.protocol]
        run("submit", final / "test", "--out", archive, "--task", task, *protocol, "--overwrite")
        run("check", archive, *protocol)
    table = results_table(runs, args, testing)
    with staged(args.out) as folder:
        (folder / "results.md").write_text(table, encoding="utf-8")
    print(table)


def _name_of(members: list[str]) -> str:
    return f"of-{len(members)}-{zlib.crc32(' '.join(sorted(members)).encode()):08x}"


if __name__ == "__main__":
    try:
        main()
    except (RsPluginsError, OSError) as error:
        sys.exit(f"error: {error}")
