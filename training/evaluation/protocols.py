"""The benchmarks' protocols, as data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import text_column
from gaitlu.training.evaluation.labels import count_chosen, matching, summarise
from gaitlu.training.evaluation.partition import Partition

PartitionLike = Partition | str | os.PathLike[str] | None
GREW_PROBE_SUBJECT = "probe"  # GREW withholds its probes' identities


@dataclass(frozen=True)
class Protocol:
    """Subjects and conditions are written as in a `Partition`."""

    name: str
    title: str
    # cross-view: rank-1 for each pair of probe view and gallery view. rank-1: in the whole gallery.
    # retrieval: ranks, mAP and mINP in the whole gallery.
    method: Literal["cross-view", "rank-1", "retrieval"]
    train: tuple[str, ...] | None = None  # None: everyone who is not tested
    test: tuple[str, ...] | None = None  # None: everyone who is not trained on
    gallery: tuple[str, ...] | None = None  # None: every sequence that is not a probe
    probes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # conditions, by the name of their score
    galleries: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # where each score has its own part of it
    probe_sequences: tuple[str, ...] | None = None
    needs_partition: bool = False  # its subjects are listed in a file that comes with the benchmark
    numbered_passes: bool = False  # a view label is the camera, `_`, and the number of the pass
    also_reid: bool = False  # score each group of probes in its whole gallery too, as re-identification does
    unlabelled_probes: str | None = None  # the placeholder subject of probes whose identities are withheld
    also_matchable: bool = False  # score a second time without the probes whose subject is not in the gallery view
    views: int | None = None  # how many a whole download has; likewise the next three
    subjects: int | None = None
    sequences_per_subject: float | None = None
    probe_count: int | None = None
    share_recorded: float = 1.0  # the releases themselves lack some sequences
    unofficial: str | None = None  # why the score cannot be set beside a published one

    def train_rows(self, subjects: np.ndarray) -> np.ndarray:
        """Which of these subject labels may be trained on."""
        if self.train is not None:
            return matching(subjects, self.train)
        return (subjects != "") if self.test is None else (subjects != "") & ~self.test_rows(subjects)

    def test_rows(self, subjects: np.ndarray) -> np.ndarray:
        """Which of these subject labels are tested."""
        if self.test is not None:
            return matching(subjects, self.test)
        return (subjects != "") & ~matching(subjects, self.train or ())

    def require_test_rows(self, subjects: np.ndarray) -> np.ndarray:
        if not (subjects != "").any():
            raise GaitluError("Scoring needs sequences that are labelled with their subject, and these are not.")
        rows = self.test_rows(subjects)
        if not rows.any():
            tested = "those outside its training set" if self.test is None else summarise(self.test)
            raise GaitluError(
                f"None of the test subjects of {self.name} is here. Expected: {tested}. Found: {summarise(subjects)}. "
                "Choose others with --subjects or --partition."
            )
        self.require_disjoint(subjects)
        return rows

    def require_disjoint(self, subjects: np.ndarray) -> None:
        if (both := self.test_rows(subjects) & matching(subjects, self.train or ())).any():
            raise SettingsError(f"The partition both trains on and tests these subjects: {summarise(subjects[both])}")

    def with_partition(self, partition: Partition) -> "Protocol":
        """This protocol with whatever the partition sets. Departing from a published split makes it unofficial."""
        changed = self
        # With one side given, the other is everyone else.
        if partition.train is not None or partition.test is not None:
            changed = replace(changed, train=partition.train, test=partition.test)
            if self.test is not None and not self._tests_the_same(changed):
                changed = replace(changed, subjects=None, unofficial="the test subjects are not the protocol's")
        if partition.probe_sequences is not None and not self.probes:
            changed = replace(changed, probe_sequences=partition.probe_sequences)
        if partition.gallery is not None or partition.probes is not None:
            changed = replace(
                changed,
                gallery=partition.gallery or self.gallery,
                galleries={},
                probes={condition: (condition,) for condition in partition.probes or ()} or self.probes,
                unofficial=self.unofficial or "the gallery and probes are not the protocol's",
            )
        return changed

    def _tests_the_same(self, other: "Protocol") -> bool:
        everyone = np.array([*(self.train or ()), *(self.test or ())])
        same_rows = np.array_equal(self.test_rows(everyone), other.test_rows(everyone))
        return same_rows and (other.test is None or count_chosen(everyone, other.test) == self.subjects)


def _numbered(first: int, last: int, digits: int = 3, step: int = 1) -> tuple[str, ...]:
    return tuple(f"{number:0{digits}}" for number in range(first, last + 1, step))


def _casia_b(name: str, title: str, trained: int) -> Protocol:
    return Protocol(
        name,
        f"{title}, {trained} training and {124 - trained} test subjects",
        "cross-view",
        _numbered(1, trained),
        _numbered(trained + 1, 124),
        gallery=("nm-01", "nm-02", "nm-03", "nm-04"),
        probes={"nm": ("nm-05", "nm-06"), "bg": ("bg-01", "bg-02"), "cl": ("cl-01", "cl-02")},
        views=11,
        subjects=124 - trained,
        sequences_per_subject=110,
        share_recorded=0.995,
    )


def _casia_c(name: str, trained: int, first_tested: int = 101, unofficial: str | None = None) -> Protocol:
    return Protocol(
        name,
        f"CASIA-C, {trained} training and {154 - first_tested} test subjects",
        "rank-1",
        _numbered(1, trained),
        _numbered(first_tested, 153),
        gallery=("fn*",),
        probes={"fast": ("fq*",), "slow": ("fs*",), "bag": ("fb*",)},
        subjects=154 - first_tested,
        sequences_per_subject=10,
        unofficial=unofficial,
    )


_OWN_SPLIT = "the split is gaitlu's own"
_PROTOCOLS = [
    Protocol(
        "casia-a",
        "CASIA-A, 10 training and 10 test subjects",
        "cross-view",
        ("fyc", "hy", "ljg", "lqf", "lsl", "ml", "nhz", "rj", "syj", "wl"),
        ("wq", "wyc", "xch", "xxj", "yjf", "zc", "zdx", "zjg", "zl", "zyf"),
        gallery=("1", "2"),
        probes={"nm": ("3", "4")},
        views=3,
        subjects=10,
        sequences_per_subject=12,
        unofficial=_OWN_SPLIT,
    ),
    _casia_b("casia-b", "CASIA-B", 74),
    _casia_b("casia-b-62", "CASIA-B", 62),
    _casia_b("casia-b-star", "CASIA-B*", 74),
    _casia_c("casia-c", 24, first_tested=25, unofficial=_OWN_SPLIT),
    _casia_c("casia-c-24", 24),
    _casia_c("casia-c-62", 62),
    _casia_c("casia-c-100", 100),
    Protocol(
        "ou-mvlp",
        "OU-MVLP, 5,153 training and 5,154 test subjects",
        "cross-view",
        _numbered(1, 10305, 5, step=2),
        (*_numbered(2, 10306, 5, step=2), "10307"),
        gallery=("01",),
        probes={"all_probes": ("00",)},
        also_matchable=True,
        views=14,
        subjects=5154,
        sequences_per_subject=28,
        share_recorded=0.9,
    ),
    Protocol(
        "gait3d",
        "Gait3D, 3,000 training and 1,000 test subjects",
        "retrieval",
        subjects=1000,
        sequences_per_subject=6.369,
        probe_count=1000,
    ),
    Protocol(
        "grew",
        "GREW, each test subject's second gallery sequence against the first ones",
        "retrieval",
        train=("*train",),
        gallery=("01",),
        probes={"local": ("02",)},
        unlabelled_probes=GREW_PROBE_SUBJECT,
        subjects=6000,
        sequences_per_subject=2,
        unofficial="only the organisers' server can score GREW's probes",
    ),
    Protocol(
        "ccpg",
        "CCPG, 100 training and 100 test subjects",
        "cross-view",
        _numbered(0, 99),
        _numbered(100, 199),
        gallery=("U0_D0", "U0_D3", "U1_D1", "U2_D2", "U3_D3"),
        probes={"cl": ("U0_D0", "U0_D0_BG"), "up": ("U3_D3",), "dn": ("U1_D0",), "bg": ("U0_D0_BG",)},
        galleries={"cl": ("U1_D1", "U2_D2", "U3_D3"), "up": ("U0_D3",), "dn": ("U1_D1",), "bg": ("U0_D0",)},
        numbered_passes=True,
        also_reid=True,
        views=10,
        subjects=100,
    ),
    Protocol(
        "sustech1k",
        "SUSTech1K, 250 training and 800 test subjects",
        "cross-view",
        gallery=("*00-nm*",),
        # A condition is a number and its covariates, such as 02-bg-cr, and counts towards the score of each.
        probes={
            "normal": ("*01-nm*",),
            "bag": ("*bg*",),
            "clothing": ("*cl*",),
            "carrying": ("*cr*",),
            "umbrella": ("*ub*",),
            "uniform": ("*uf*",),
            "occlusion": ("*oc*",),
            "night": ("*nt*",),
            "overall": ("*0[1-4]*",),
        },
        needs_partition=True,
        views=12,
        subjects=800,
    ),
    Protocol("custom", "Your own split", "retrieval", unofficial="the split is your own"),
    Protocol("custom-views", "Your own split, across views", "cross-view", unofficial="the split is your own"),
]
PROTOCOLS = {protocol.name: protocol for protocol in _PROTOCOLS}


def get_protocol(protocol: str | Protocol, partition: PartitionLike = None) -> Protocol:
    """A protocol by name, changed by a partition or a partition file."""
    if isinstance(protocol, str):
        if protocol.lower() not in PROTOCOLS:
            raise SettingsError(f"Unknown protocol {protocol!r}. Known: {', '.join(PROTOCOLS)}")
        protocol = PROTOCOLS[protocol.lower()]
    if partition is not None:
        protocol = protocol.with_partition(partition if isinstance(partition, Partition) else Partition.read(partition))
    if protocol.probe_count and not protocol.probe_sequences:
        raise SettingsError(
            f"{protocol.name} lists its test subjects and probes in a file that comes with it. "
            "Give that file, with its PROBE_SET, as --partition."
        )
    if protocol.needs_partition and protocol.train is None and protocol.test is None:
        raise SettingsError(
            f"{protocol.name} lists its training and test subjects in a file that comes with it. "
            "Give that file as --partition."
        )
    return protocol


def split(dataset: Dataset, protocol: str | Protocol, partition: PartitionLike = None) -> tuple[Dataset, Dataset]:
    """The sequences of the training subjects, and those of the test subjects. Either may be empty."""
    protocol = get_protocol(protocol, partition)
    subjects = text_column(dataset.index, "subject")
    protocol.require_disjoint(subjects)
    return dataset.filter(protocol.train_rows(subjects)), dataset.filter(protocol.test_rows(subjects))
