"""All that prediction needs but the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from rs_plugins.errors import InputError
from rs_plugins.frozen import freeze
from rs_plugins.scoring.report import DEFAULT_THRESHOLD
from rs_plugins.tiling.preprocessing import Preprocessing

FORMAT_VERSION = 3
MAX_CONFIG_DEPTH = 32
MAX_CONFIG_VALUES = 100_000
KINDS = "boxes", "points", "density"
ACCELERATE = "rs_plugins.accelerate"
# These config keys fetch or unpickle other files. A stored model has its weights and needs none.
_WEIGHT_SOURCES = ("init_cfg", "pretrained", "checkpoint_path")
# In DOTA, a soccer field often fills most of a ground track field.
_USUALLY_NESTED = (("ground-track-field", "soccer-ball-field"),)


@dataclass(frozen=True)
class ModelCard:
    classes: Sequence[str]
    model: Mapping[str, Any] = field(default_factory=dict)
    """The network's config. Its ``test_cfg`` holds the post-processing."""
    scope: str = "mmrotate"
    imports: Sequence[str] = ()
    """The modules that the config imported."""
    kind: str = "boxes"
    """The name of its ``Task``."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    ground_resolution: float | None = None
    """The training images' median, in metres a pixel, where it was known."""
    score_thresholds: Mapping[str, float] = field(default_factory=dict)
    scorer: Mapping[str, Any] | None = None
    """The rule by which validation matched its results with labels."""
    only_own_classes: bool = False
    """Whether labels of other classes were left out on purpose, and so are not missed objects."""
    train_images: str = ""
    """The hashes of the images that it was trained on, with spaces between them."""
    val_images: str = ""
    """The same, of the images that it was validated on."""
    caveats: Sequence[str] = ()
    """Why a score on those images is optimistic, if it is."""
    profile: Mapping[str, Any] | None = None
    """What familiar imagery is like. See ``familiarity.py``."""
    upright: bool = False
    """Whether it learnt from horizontal boxes."""
    nested_classes: Sequence[Sequence[str]] = _USUALLY_NESTED
    """Pairs of classes whose objects may lie on one another, and so both count."""
    object_length: float | None = None
    """The length of the larger objects, in the network's pixels."""
    stride: int = 8
    """The side of a density map's cells, in the network's pixels."""
    density_floors: Sequence[float] | None = None
    """With ``density_gains``, each class's calibration. See ``tasks/density.py``."""
    density_gains: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS or not all(isinstance(name, str) for name in self.classes):
            raise InputError(f"its kind must be one of {KINDS}, and its classes be text")
        freeze(self, "classes", "imports", "nested_classes", "score_thresholds", "scorer")
        freeze(self, "density_floors", "density_gains", "profile", "caveats")

    @property
    def thresholds(self) -> dict[str, float]:
        return {name: self.score_thresholds.get(name, DEFAULT_THRESHOLD) for name in self.classes}

    @property
    def nms_iou(self) -> float | None:
        """The threshold of the network's final NMS. None if it has none, or a soft one."""
        settings = self.model.get("test_cfg") or {}
        nms = (settings.get("rcnn") or settings).get("nms") or {}
        return None if nms.get("type") == "soft_nms" else nms.get("iou_threshold")

    def as_data(self) -> dict[str, Any]:
        """The card in built-in types, as it is stored."""
        data = {**vars(self), "preprocessing": asdict(self.preprocessing)}
        return plain(dict(data, classes=list(self.classes), format_version=FORMAT_VERSION))

    @classmethod
    def from_data(cls, data: Mapping[str, Any], source: object) -> "ModelCard":
        """Read a stored card of any released format version."""
        version = data.get("format_version")
        if not isinstance(version, int):
            raise InputError(
                f"{source} is not an rs-plugins model. Use the model.pth that training left, or "
                "give this checkpoint's config with --config."
            )
        if version > FORMAT_VERSION:
            raise InputError(
                f"{source} has format version {version}, from a newer release. Upgrade rs-plugins."
            )
        try:
            entries = plain({key: data[key] for key in data if key != "format_version"})
            if version == 1:
                entries |= declared_by_network(entries["model"])  # It stored no `kind`.
            return cls(**entries | dict(preprocessing=Preprocessing(**entries["preprocessing"])))
        except InputError as fault:
            raise InputError(f"{source} is not a valid model file: {fault}.") from None
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"{source} is not a valid model file. Copy it again.") from None


def declared_by_network(model: Mapping[str, Any]) -> dict[str, Any]:
    """The card entries that follow from a network's config: a density head gives a density."""
    head = model.get("density_head")
    return dict(kind="density", stride=head.get("stride", 8)) if head else {}


def plain(config: Any) -> Any:
    """A copy in built-in types, without the entries that name other weights."""
    budget = iter(range(MAX_CONFIG_VALUES))

    def copy(value: Any, depth: int) -> Any:
        if depth > MAX_CONFIG_DEPTH or next(budget, None) is None:
            raise InputError(
                f"a config may nest {MAX_CONFIG_DEPTH} deep and hold {MAX_CONFIG_VALUES} values"
            )
        if isinstance(value, Mapping):
            return {
                key: copy(child, depth + 1)
                for key, child in value.items()
                if key not in _WEIGHT_SOURCES or isinstance(child, float)
            }
        if isinstance(value, list | tuple | range):
            kind = tuple if isinstance(value, tuple) else list
            return kind(copy(child, depth + 1) for child in value)
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise InputError(
            f"a model's config must be plain data, and this one holds a {type(value).__name__}"
        )

    return copy(config, 0)
