"""The two bundled sets of sentences. Their data card is `bundled/speech_acts/README.md`."""

from importlib.resources import as_file, files

from pragmaprobe.data.readers.tables import Row, read_table

CREDIT = "The bundled {} set: model-written and model-labelled, with labels checked blind by a model."


def rows(name: str) -> list[Row]:
    with as_file(files("pragmaprobe.data").joinpath(f"bundled/speech_acts/{name}.csv")) as path:
        return read_table(path, ("text",))
