"""The GPU check goes on past a part that fails or hangs. Its real parts need the pack, and are not run here."""

import importlib.util

from support import ROOT

PARTS = """
import json, sys, time
name, folder = sys.argv[1:]
with open(f"{folder}/{name}.jsonl", "w") as report:
    print(json.dumps([name, "1 | 2"]), file=report)
if name == "hangs":
    time.sleep(600)
if name == "raises":
    raise MemoryError("the card is full")
"""


def test_the_table_has_every_row_and_the_cause_of_each_failure(tmp_path):
    spec = importlib.util.spec_from_file_location("device", ROOT / "benchmarks/device.py")
    device = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(device)
    assert sum(device.LIMITS_S.values()) < 8 * 60
    (tmp_path / "device_parts.py").write_text(PARTS)
    device.HERE, device.LIMITS_S = tmp_path, {"hangs": 0.3, "raises": 60, "works": 60}
    assert not device.check(list(device.LIMITS_S), tmp_path, tmp_path / "out")
    lines = (tmp_path / "out/device.md").read_text().splitlines()
    assert lines[-4].startswith("| `hangs` | FAILED, stopped after")
    assert lines[-3:] == [
        r"| raises | 1 \| 2 |",
        "| `raises` | FAILED, exit status 1: MemoryError: the card is full |",
        r"| works | 1 \| 2 |",
    ]
    assert device.check(["works"], tmp_path, tmp_path / "out")
