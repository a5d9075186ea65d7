"""The user's list of opt-outs, which every build of theirs honours, whatever dataset it writes."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import filelock
import platformdirs
from pydantic import BaseModel, ConfigDict, ValidationError

from gaitlu.ledger.optouts.record import OptOut
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import atomic_file


class OptOutList(BaseModel):
    """The list's file, which is also what `gaitlu optouts export` writes."""

    model_config = ConfigDict(extra="forbid")

    opt_outs_version: Literal[1]
    opt_outs: list[OptOut] = []
    lifted: set[str] = set()  # ids, so that a ledger's own copy of an opt-out does not put it back

    @classmethod
    def read(cls, path: Path) -> "OptOutList":
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        except UnicodeDecodeError:
            cause = "it is not UTF-8 text"
        raise GaitluError(f"{path} is damaged, is not a list of opt-outs, or is from a newer gaitlu ({cause})")

    def write(self, path: Path) -> None:
        with atomic_file(path) as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(f"{self.model_dump_json()}\n".encode())

    def merge(self, opt_outs: Iterable[OptOut]) -> None:
        by_id = {opt_out.id: opt_out for opt_out in self.opt_outs}
        for new in opt_outs:
            if new.id not in self.lifted:
                by_id[new.id] = by_id.get(new.id, new).joined(new)
        self.opt_outs = list(by_id.values())


def list_path() -> Path:
    named = os.environ.get("GAITLU_OPTOUTS")
    return Path(named).expanduser().resolve() if named else platformdirs.user_data_path("gaitlu") / "optouts.json"


def read_list() -> OptOutList:
    """A list that cannot be read is an error: going on without it would bring people back."""
    try:
        return OptOutList.read(list_path())
    except (FileNotFoundError, NotADirectoryError):
        return OptOutList(opt_outs_version=1)


def opted_out_ids() -> set[str]:
    """The ids of the sequences that this user has forgotten, in any dataset."""
    return {name for opt_out in read_list().opt_outs for name in opt_out.sequences}


def add_to_list(opt_outs: Collection[OptOut], even_if_lifted: bool = False) -> None:
    with _editing() as listed:
        if even_if_lifted:
            listed.lifted -= {opt_out.id for opt_out in opt_outs}
        listed.merge(opt_outs)


def lift_from_list(ids: Collection[str]) -> None:
    with _editing() as listed:
        listed.lifted.update(ids)
        listed.opt_outs = [opt_out for opt_out in listed.opt_outs if opt_out.id not in ids]


@contextmanager
def _editing() -> Iterator[OptOutList]:
    path = list_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{path}.lock", timeout=60):
            listed = read_list()
            yield listed
            listed.write(path)
    except OSError as error:
        raise GaitluError(
            f"Cannot write your list of opt-outs, {path}: {error}. GAITLU_OPTOUTS names another file for it."
        ) from error
