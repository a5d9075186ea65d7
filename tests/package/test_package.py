import shutil
import subprocess
import sys
import zipfile

from gaitlu.cli import COMMANDS
from support import ROOT

PACKAGES = {"gaitlu_builder": "gaitlu", "pipeline": "gaitlu/pipeline", "training": "gaitlu/training"}


def test_the_wheel_holds_every_source_file_and_only_gaitlu(tmp_path):
    source = tmp_path / "source"
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"{package}/{file.relative_to(source / folder).as_posix()}"
        for folder, package in PACKAGES.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from gaitlu.cli import main\n"
        "for words in [[], *([name] for name in sys.argv[1:])]: main([*words, '--help'], standalone_mode=False)\n"
        "print('loaded:', *sorted({'numpy', 'torch', 'ray', 'pydantic', 'pyarrow', 'cv2'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-P", "-c", script, *COMMANDS], text=True)
    assert output.count("Usage:") == len(COMMANDS) + 1
    assert output.splitlines()[-1] == "loaded:"
