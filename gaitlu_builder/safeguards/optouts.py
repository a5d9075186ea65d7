"""What a user can do with their list of opt-outs."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from gaitlu.ledger.lock import digest
from gaitlu.ledger.optouts.record import OptOut, of_source
from gaitlu.ledger.optouts.user_list import OptOutList, add_to_list, lift_from_list, list_path, read_list
from gaitlu.ledger.prefixes import prefix_of
from gaitlu.pipeline.errors import GaitluError
from gaitlu.safeguards.lookup import local_fingerprint, members_of
from gaitlu.sources import read_sources


def describe(opt_out: OptOut) -> dict[str, Any]:
    return {"id": opt_out.id, "date": str(opt_out.date), "kind": opt_out.kind, "sequences": len(opt_out.sequences)}


def find_opt_outs(sources: Collection[str] = ()) -> list[OptOut]:
    """Those of these sources, by name or by content, or else all."""
    listed = read_list().opt_outs
    if not sources:
        return listed
    given = read_sources(sources).sources
    members = [member for source in given for member in members_of(source)]
    folders, contents = {digest(source.key) for source in given}, set(map(local_fingerprint, members))
    return [
        opt_out
        for opt_out in listed
        if opt_out.folders & folders or opt_out.fingerprints & contents or any(map(opt_out.names, members))
    ]


def add_opt_outs(sources: Collection[str]) -> int:
    """Bar videos that no dataset's ledger can answer for. Returns how many are new."""
    listed, new = read_list().opt_outs, []
    for source in read_sources(sources).sources:
        given = OptOut(kind="video", folders=frozenset([digest(source.key)]))
        for member in members_of(source):
            opt_out, own = of_source(member).joined(given), local_fingerprint(member)
            if own:
                content = {"fingerprints": {own}, "prefixes": {prefix_of(Path(member.location), own)}}
                opt_out = opt_out.joined(OptOut.model_validate({"kind": "video"} | content))
            elif member.kind == "file":
                raise GaitluError(f"There is no video at {member}. Nothing was added.")
            same = (other for other in listed if other.kind == "video" and other.names(member))
            if not any(opt_out.fingerprints <= other.fingerprints for other in same):
                new.append(opt_out)
    add_to_list(new)
    return len(new)


def lift_opt_outs(ids: Collection[str], sources: Collection[str]) -> int:
    """Returns how many were lifted. If any name is unknown, none is."""
    chosen = {name.strip().lower() for name in ids}
    if unknown := chosen - {opt_out.id for opt_out in read_list().opt_outs}:
        raise GaitluError(f"There is no opt-out {', '.join(sorted(unknown))}. Nothing was lifted.")
    for source in sources:
        if not (found := find_opt_outs([source])):
            raise GaitluError(f"There is no opt-out for {read_sources([source]).sources[0]}. Nothing was lifted.")
        chosen.update(opt_out.id for opt_out in found)
    lift_from_list(chosen)
    return len(chosen)


def export_opt_outs(path: Path) -> int:
    if path.resolve() == list_path():
        raise GaitluError(f"{path} is the list itself. Name another file.")
    if path.is_file() and path.stat().st_size:
        try:
            OptOutList.read(path)
        except GaitluError:
            raise GaitluError(f"{path} exists, and is not an earlier export. Name another file.") from None
    exported = OptOutList(opt_outs_version=1, opt_outs=read_list().opt_outs)
    exported.write(path)
    return len(exported.opt_outs)


def import_opt_outs(path: Path) -> int:
    """Returns how many are new. An import never lifts one, and puts back any that was lifted here."""
    imported, known = OptOutList.read(path).opt_outs, {opt_out.id for opt_out in read_list().opt_outs}
    add_to_list(imported, even_if_lifted=True)
    return len({opt_out.id for opt_out in imported} - known)
