"""A study is cut into jobs. Each saves parts of the run folder, and runs only if one of them is missing."""

import gc
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from pragmaprobe.data.tidy import Tables, packed
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.devices import release_memory
from pragmaprobe.processes import on_first
from pragmaprobe.progress import Advance, Progress
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.models import Cost, ModelSpec
from pragmaprobe.runs.parts import Key, Part, plain_key
from pragmaprobe.storage import digest, remove

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """One piece of a study's work.

    `run` gets a `Context`, and saves each of `outputs`. An output's key is a dict of plain values, such as
    {"model": name, "seed": 0}, which become the first columns of its tables.
    """

    outputs: Sequence[Key]
    run: Callable[["Context"], None]
    model: ModelSpec | None = None
    cost: Cost = field(default_factory=Cost)
    """For --dry-run and the progress bar."""
    name: str = ""
    beside: Sequence[ModelSpec] = ()
    """Further models that it needs in memory."""
    outdated: Callable[[Part], bool] | None = None
    """Whether a stored output must be made again. It stays until then."""
    folders: Sequence[Path] = ()
    """Outputs that are no parts, such as tuned weights."""
    scratch: Sequence[Path] = ()
    """Files that matter only until the job is done, such as a checkpoint."""
    serves: Sequence["Job"] = ()
    """Later jobs, for which it makes something ready. It runs if any of them does."""
    always: bool = False
    """It runs under every command, as an import does."""
    check: Callable[[], None] = lambda: None
    """Refuses a job that is left and cannot be done, before any of its stage is begun."""

    def __post_init__(self) -> None:
        outputs = list(self.outputs)
        if not all(isinstance(key, Mapping) for key in outputs):
            raise PragmaprobeError('A job\'s outputs are a list of keys, as in [{"model": name, "seed": 0}].')
        if not isinstance(self.model, ModelSpec | None):
            raise PragmaprobeError("A job's `model` is one of `run.models`, or None.")
        object.__setattr__(self, "outputs", list(map(plain_key, outputs)))

    @property
    def models(self) -> list[ModelSpec]:
        return [*filter(None, [self.model]), *self.beside]

    @property
    def tokens(self) -> float:
        """Most replies end well before the limit."""
        return self.cost.prompt_tokens + self.cost.most_new_tokens / 4

    @property
    def work(self) -> float:
        return max(self.tokens, 1) * (self.model.size if self.model else 1)

    @property
    def title(self) -> str:
        key = self.outputs[0] if self.outputs else {}
        return self.name or ", ".join(str(key[name]) for name in ("judge", "model", "dataset", "method") if name in key)


@dataclass
class Memory:
    """The models that are loaded, and what jobs share."""

    folder: RunFolder
    loaded: dict[ModelSpec, Any] = field(default_factory=dict)
    shared: dict[ModelSpec | None, dict[Hashable, Any]] = field(default_factory=dict)
    checked: set[ModelSpec] = field(default_factory=set)

    def get(self, spec: ModelSpec) -> Any:
        if spec not in self.loaded:
            self.loaded[spec] = spec.load(self.folder)
            self.checked.add(spec)
        return self.loaded[spec]

    def keep_only(self, specs: Sequence[ModelSpec]) -> None:
        others = [spec for spec in (*self.loaded, *self.shared) if spec and spec not in specs]
        frees_memory = any(spec in self.shared or not spec.was_given_loaded for spec in others)
        for spec in others:
            self.loaded.pop(spec, None)
            self.shared.pop(spec, None)
        if frees_memory:
            # A trainer holds its model in a reference cycle.
            gc.collect()
            release_memory()


@dataclass
class Context:
    """What a job works with."""

    job: Job
    missing: list[Key]
    """Those of its outputs that the run lacks."""
    needed: list[Key]
    """These, and the missing outputs of the jobs that it serves."""
    _memory: Memory
    _show: Callable[[str, float], None]
    _spent: float = 0.0

    @property
    def folder(self) -> RunFolder:
        return self._memory.folder

    @property
    def model(self) -> Any:
        """The job's model, with its weights. It is loaded once for all its jobs."""
        if self.job.model is None:
            raise PragmaprobeError("This job has no model; pass one of `run.models` as its `model`.")
        return self.loaded(self.job.model)

    def loaded(self, spec: ModelSpec) -> Any:
        return self._memory.get(spec)

    def unload(self) -> None:
        """Free the model, where the rest of the job needs the room."""
        self._memory.keep_only([])

    def shared(self, key: Hashable, build: Callable[[], T], *, outlives_model: bool = False) -> T:
        """Build something once for all the jobs of this model. It is freed with the model, or else with the stage."""
        held = self._memory.shared.setdefault(None if outlives_model else self.job.model, {})
        if key not in held:
            held[key] = build()
        return held[key]

    def save(self, key: Key, tables: Tables | None = None, **content: Any) -> None:
        """Store one output: tables by name, and any further JSON values."""
        if self.job.model:
            self.job.model.has_answered(self.folder)
        self.folder.save_part(key, content if tables is None else {"tables": packed(tables), **content})

    def advance(self, share: float) -> None:
        """Tell the progress bar what share of the job is done."""
        self._show(self.job.title, share)

    def step(self, name: str, tokens: float) -> Advance:
        """As `advance`, for the next of a job's steps, which takes so many of the tokens in its cost."""
        before, whole = self._spent, max(self.job.tokens, 1)
        self._spent += tokens
        return lambda share: self._show(name, min((before + share * tokens) / whole, 1))


def carry_out(jobs: Sequence[Job], memory: Memory, context: Callable[..., Context] = Context) -> None:
    """Do one stage's jobs in order. With several processes, each does every job, and the first says what is missing.

    A model is loaded even if none of its jobs is left, to check that it is still the one that made their parts.
    """
    folder = memory.folder
    stored = {digest(part["key"]): part for part in folder.parts()} if any(job.outdated for job in jobs) else {}

    def lacks(job: Job, key: Key) -> bool:
        return not folder.has_part(key) or bool(job.outdated and job.outdated(stored[digest(key)]))

    missing = {id(job): [key for key in job.outputs if lacks(job, key)] for job in jobs}

    def is_left(job: Job) -> bool:
        lacks_a_folder = not all(on_first(path.exists)() for path in job.folders)
        return job.always or bool(missing[id(job)]) or lacks_a_folder or any(map(is_left, job.serves))

    left, done = {id(job) for job in jobs if is_left(job)}, 0.0
    for job in (job for job in jobs if id(job) in left):
        job.check()
    for spec in dict.fromkeys(spec for job in jobs for spec in job.models if spec not in memory.checked):
        spec.require_room()
    with Progress(sum(job.work for job in jobs if id(job) in left) or 1) as progress:
        for job in jobs:
            unchecked = [spec for spec in job.models if spec.is_checked and spec not in memory.checked]
            if unchecked or id(job) in left:
                memory.keep_only(job.models)
            for spec in unchecked:
                memory.get(spec)
            if id(job) in left:
                needed = [key for each in (job, *job.serves) for key in missing[id(each)]]
                job.run(context(job, missing[id(job)], needed, memory, partial(_show, progress, done, job.work)))
                if unsaved := [key for key in missing[id(job)] if not folder.has_part(key)]:
                    raise PragmaprobeError(f"A job ended without saving its output {unsaved[0]}; call context.save.")
                done += job.work
            # A kill can also come between a job's last part and this.
            for path in job.scratch:
                on_first(remove)(path)
    memory.shared.pop(None, None)


def workload(jobs: Sequence[Job]) -> pd.DataFrame:
    """The whole study, including what a run folder may hold already. The least memory is that of the weights."""
    rows = [
        {**(job.outputs[0] if job.outputs else {}), **asdict(job.cost)}
        | (job.model.columns(job.cost) if job.model else {})
        for job in jobs
    ]
    table = pd.DataFrame(rows).convert_dtypes()
    counts = [name for name in ("requests", "prompts", "prompt_tokens", "most_new_tokens") if name in table]
    memory = ("least_memory_gb", "peak_memory_gb", "fits")
    same = [name for name in ("judge", "model", "dataset", "tokens_are", *memory) if name in table]
    return table.groupby(same or (lambda _: 0), sort=False, dropna=False)[counts].sum().reset_index(drop=not same)


def _show(progress: Progress, before: float, work: float, name: str, share: float) -> None:
    progress.show(name, before + share * work)
