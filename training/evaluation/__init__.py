"""Scoring embeddings under the gait benchmarks' protocols, or under a split of one's own."""

from gaitlu.training.evaluation.baseline import mean_silhouettes
from gaitlu.training.evaluation.embeddings import Embeddings
from gaitlu.training.evaluation.partition import Partition
from gaitlu.training.evaluation.protocols import PROTOCOLS, Protocol, get_protocol, split
from gaitlu.training.evaluation.result import Result
from gaitlu.training.evaluation.roles import tested_sequences
from gaitlu.training.evaluation.scoring import evaluate

__all__ = [
    "PROTOCOLS",
    "Embeddings",
    "Partition",
    "Protocol",
    "Result",
    "evaluate",
    "get_protocol",
    "mean_silhouettes",
    "split",
    "tested_sequences",
]
