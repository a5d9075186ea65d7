"""How each benchmark's download is laid out, as data."""

import fnmatch
import re
from dataclasses import dataclass, replace
from typing import Literal, Self

IMAGE = r".+\.(png|jpe?g|bmp|pgm|tiff?)"
PICKLE = r".+\.(pkl|pickle)"
_ANY = r"[^/]+"
_THREE_LEVELS = rf"(?P<subject>{_ANY})/(?P<condition>{_ANY})/(?P<view>{_ANY})"
_CASIA_B = r"(?P<subject>\d{3})/(?P<condition>(?:nm|bg|cl)-\d\d)/(?P<view>\d{3})"

# raw: masks to normalise. sized: images that are kept as they are if already normalised. pickle: a whole sequence.
Kind = Literal["raw", "sized", "pickle"]
Key = tuple[str, str, str]


@dataclass(frozen=True)
class Rule:
    """One kind of sequence folder. Patterns ignore letter case."""

    folder: str  # the end of the folder's path
    files: str
    kind: Kind
    labels: Key = ("{subject}", "{condition}", "{view}")
    required: bool = False  # a folder of this kind that lacks the files is reported

    def key(self, path: str) -> Key | None:
        match = re.search(rf"(?:^|/){self.folder}$", path, re.IGNORECASE)
        if match is None:
            return None
        subject, condition, view = (label.format_map(match.groupdict()) for label in self.labels)
        return subject, condition, view

    def takes(self, name: str) -> bool:
        return re.fullmatch(self.files, name, re.IGNORECASE) is not None


@dataclass(frozen=True)
class Layout:
    name: str
    example: str
    rules: tuple[Rule, ...]
    fps: int | None = None
    excluded: str | None = None  # a pattern for folders that have the same layout but hold no silhouettes
    labelled: bool = True
    # Any three levels of folders below the source fit, and their names may be escaped as `export` escapes them.
    generic: bool = False
    protocol: str | None = None
    files_chosen: bool = False

    def taking(self, glob: str) -> Self:
        """This layout with the images or pickles whose names match, in place of those that it would choose."""
        named = f"(?={fnmatch.translate(glob)})"
        rules = (replace(rule, files=named + (PICKLE if rule.kind == "pickle" else IMAGE)) for rule in self.rules)
        return replace(self, rules=tuple(rules), files_chosen=True)

    def excludes(self, path: str) -> bool:
        return bool(self.excluded and re.search(rf"(?:^|/)(?:{self.excluded})(?:/|$)", path, re.IGNORECASE))


_CCPG = r"(?P<subject>\d{3})/(?P<condition>U\d+_D\d+(?:_BG)?)/(?P<view>\d+(?:_\d+)?)"
_SUSTECH = rf"(?P<subject>\d{{4}})/(?P<condition>\d\d-{_ANY})/(?P<view>\d{{3}}(?:-{_ANY})?)"
_GREW_FRAME = r"(?!.*_gei\.).+\.png"
_LAYOUTS = [
    Layout(
        "casia-a",
        "fyc/00_1/*.png",
        (Rule(rf"(?P<subject>{_ANY})/(?P<view>00|45|90)_(?P<condition>\d)", IMAGE, "raw"),),
        fps=25,
        protocol="casia-a",
    ),
    Layout("casia-b", "001/nm-01/090/*.png", (Rule(_CASIA_B, IMAGE, "raw"),), 25, "crop_im", protocol="casia-b"),
    Layout(
        "casia-b-star",
        "001/nm-01/090/090-aligned-sils.pkl, or crop_seg/001/nm-01/090/*.png",
        (Rule(_CASIA_B, r".*aligned-sils\.pkl", "pickle"), Rule(rf"crop_seg/(?:.*/)?{_CASIA_B}", IMAGE, "raw")),
        fps=25,
        protocol="casia-b-star",
    ),
    Layout(
        "casia-c",
        "001/fn00/*.png",
        # One camera, at the side: 090 as CASIA-B counts.
        (Rule(r"(?P<subject>\d{3})/(?P<condition>f[nqsb]\d\d)", IMAGE, "raw", ("{subject}", "{condition}", "090")),),
        fps=25,
        protocol="casia-c",
    ),
    Layout(
        "ou-mvlp",
        "Silhouette_000-00/00001/*.png",
        (Rule(r"Silhouette_(?P<view>\d{3})-(?P<condition>\d\d)/(?:\d{5}/)?(?P<subject>\d{5})", IMAGE, "raw"),),
        fps=25,
        protocol="ou-mvlp",
    ),
    Layout(
        "grew",
        "train/00001/<sequence>/*.png, test/gallery/<id>/<sequence>/*.png, test/probe/<sequence>/*.png",
        (
            Rule(rf"train/(?:\d+/)?(?P<id>\d+)/(?P<view>{_ANY})", _GREW_FRAME, "sized", ("{id}train", "00", "{view}")),
            # The condition is filled in later: 01 and 02, by the order of the subject's sequences.
            Rule(rf"gallery/(?:\d+/)?(?P<id>\d+)/(?P<view>{_ANY})", _GREW_FRAME, "sized", ("{id}", "", "{view}")),
            Rule(rf"probe/(?P<view>{_ANY})", _GREW_FRAME, "sized", ("probe", "03", "{view}")),
        ),
        excluded=r"flow|flow[_-][^/]*|[^/]*[_-]flow|distractors?",
        protocol="grew",
    ),
    Layout(
        "gait3d",
        "2D_Silhouettes/0000/camid0_videoid2/seq0/*.png",
        (Rule(r"(?P<subject>\d+)/(?P<condition>camid\d+_videoid\d+)/(?P<view>seq\d+)", IMAGE, "raw"),),
        excluded=r"[^/]*(?:parsing|rgb|pose|smpl|mesh)[^/]*",
    ),
    Layout(
        "ccpg",
        "000/U0_D0/01_0/*.png, or 000/U0_D0/01_0/01_0-aligned-sils.pkl",
        (Rule(_CCPG, r"(?!.*-(rgbs|ratios)\.)" + PICKLE, "pickle"), Rule(_CCPG, r".+\.png", "raw")),
        excluded=r"CCPG_[DF](?:_[^/]*)?",  # the colour pictures
        protocol="ccpg",
    ),
    Layout(
        "sustech1k",
        "0000/00-nm/000/06-000-Camera-Sils_aligned.pkl",
        (Rule(_SUSTECH, r"(?!.*-sync-).*sils_aligned\.pkl", "pickle", required=True),),
        fps=30,
    ),
    Layout(
        "gaitlu-1m",
        "000/000/000/000_000_000.pkl",
        (Rule(r"(?P<subject>\d{3})/(?P<condition>\d{3})/(?P<view>\d{3})", PICKLE, "pickle"),),
        labelled=False,
    ),
    Layout("opengait", "<subject>/<condition>/<view>/*.pkl", (Rule(_THREE_LEVELS, PICKLE, "pickle"),), generic=True),
    Layout("png", "<subject>/<condition>/<view>/*.png", (Rule(_THREE_LEVELS, IMAGE, "sized"),), generic=True),
]
LAYOUTS = {layout.name: layout for layout in _LAYOUTS}
