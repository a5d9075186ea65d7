"""`gaitlu info`: what a dataset holds, from its manifest and its index alone."""

import os
from typing import Any

import pyarrow.compute as pc

from gaitlu.pipeline.format.index import LABELS, read_index
from gaitlu.pipeline.format.manifest import read_manifest
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import format_funnel
from gaitlu.wording import counted


def summarise(location: str | os.PathLike[str]) -> dict[str, Any]:
    """The counts, and then the manifest's own fields."""
    store = Store(location)
    manifest = read_manifest(store)
    index = read_index(store, ["shard", "frames", "walker", *LABELS, "view_mean"])
    frames = index["frames"]
    return {
        "location": store.location,
        "sequences": index.num_rows,
        "walkers": pc.count_distinct(index["walker"]).as_py(),
        "frames": pc.sum(frames).as_py() or 0,
        "length": pc.min_max(frames).as_py() | {"mean": pc.mean(frames).as_py()},
        "labelled_sequences": pc.count(index["subject"]).as_py(),
        **{f"{label}s": pc.count_distinct(index[label]).as_py() for label in LABELS},
        "view_tagged_sequences": pc.count(index["view_mean"]).as_py(),
        "shards": pc.count_distinct(index["shard"]).as_py(),
        "bytes": sum(store.sizes().values()),
        "expired": bool(manifest.seal and manifest.seal.expired),
    } | manifest.model_dump(mode="json")


def format_summary(summary: dict[str, Any]) -> str:
    lines = {
        "dataset": summary["location"],
        "origin": f"imported from {summary['layout']}" if summary["layout"] else summary["kind"],
        "format": f"version {summary['format_version']}",
        "sequences": f"{summary['sequences']:,}",
        "walkers": f"{summary['walkers']:,}",
        "frames": f"{summary['frames']:,}",
    }
    if summary["sequences"]:
        lines["length"] = "{mean:.1f} frames on average, from {min:,} to {max:,}".format_map(summary["length"])
        labels = [counted(summary[f"{label}s"], label) for label in LABELS if summary[f"{label}s"]]
        if 0 < (unlabelled := summary["sequences"] - summary["labelled_sequences"]) < summary["sequences"]:
            labels.append(f"{counted(unlabelled, 'sequence')} with no subject")
        lines["labels"] = ", ".join(labels) or "none"
        lines["view tags"] = counted(summary["view_tagged_sequences"], "sequence")
        lines["size"] = (
            f"{summary['bytes'] / 1e6:,.1f} MB in {counted(summary['shards'], 'shard')}, "
            f"{summary['bytes'] / summary['frames']:,.0f} bytes a frame"
        )
    if summary["rules_version"]:
        lines["rules"] = f"version {summary['rules_version']}"
    lines["flow"] = f"from the {summary['flow_source']} image" if summary["flow_source"] else "none"
    if summary["models"]:
        lines["models"] = ", ".join(f"{role} {digest[:12]}" for role, digest in summary["models"].items())
    if seal := summary["seal"]:
        lines["sealed"] = f"{'EXPIRED on' if summary['expired'] else 'until'} {seal['expires']}: {seal['purpose']}"
    facts = "\n".join(f"{name:<11}{text}" for name, text in lines.items())
    return f"{facts}\n\n{format_funnel(summary['funnel'])}".rstrip()
