"""Run `crossover` again into a new folder, so that only the cache can help."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pragmaprobe as pp
from races.timing import Peer, Race, cache_in


def rerun(model: pp.Model) -> Iterator[Race]:
    def study() -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as out:
            pp.crossover(model, out=out)
            return {path.name: path.read_bytes() for path in Path(out).glob("tables/*")}

    with tempfile.TemporaryDirectory() as kept:
        warm = cache_in(kept)(study)
        warm()
        peers = [Peer("its cold run", 20, study)]
        yield Race(
            "`crossover` again, into a new folder",
            warm,
            peers,
            lambda own, theirs: float(own != theirs),
            (0, 0),
            runs_model=False,
        )
