"""A study says what to load, which jobs to do and what to make of them. The rest is done here, for all alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import joblib

from pragmaprobe.data.licences import noting_closed
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.data.readers.columns import renaming
from pragmaprobe.data.sources import holding
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.devices import device_memory, pick_device, planned_device
from pragmaprobe.models.launch import across_processes
from pragmaprobe.options import BOUND, RunOptions
from pragmaprobe.progress import say
from pragmaprobe.reports.own_page import Exhibits
from pragmaprobe.reports.report_spec import FROM_STATES, STUDIES
from pragmaprobe.reports.texts import EXAMPLE
from pragmaprobe.runs.commands import run_alone, study_command
from pragmaprobe.runs.examples import Example, stored
from pragmaprobe.runs.folder import STAGE, RunFolder, earlier_record
from pragmaprobe.runs.jobs import Job, Memory, carry_out, workload
from pragmaprobe.runs.own_study import OwnContext, drop_outdated, outdated, plain_tables, require_distinct
from pragmaprobe.runs.provenance import code_hash, groups_fact
from pragmaprobe.runs.publishing import CODE, open_study, publish
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run, is_own
from pragmaprobe.runs.settings import gather, matched
from pragmaprobe.runs.settings_file import Filed, note_command, read_settings
from pragmaprobe.storage import digest, relocating

S = TypeVar("S", bound=RunOptions)
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Study(Generic[S, T]):
    """An experiment that gets flags, a settings file, --dry-run, resuming, several processes and a page.

    Call it with its options as keywords, or let `main` read them from the command line. Each step takes a `Run`.
    """

    name: str
    settings: type[S]
    load: Callable[[Run[S, T]], T] | None = None
    """Reads and checks the input, with no weights. What it returns is `run.inputs`."""
    stages: Sequence[Callable[[Run[S, T]], Iterable[Job]]]
    """Each gives jobs, and may read what the stages before it saved."""
    analyse: Callable[[Run[S, T]], Analysis | Tables] = Run.tables
    """From the finished parts to the tables and the finding."""
    page: Exhibits | None = None
    """From the tables to figures and tables, by caption. By default the page shows every table."""
    facts: Callable[[Run[S, T]], Mapping[str, Any]] | None = None
    """What the results depend on beside the settings and the models. By default, the content of `run.inputs`."""
    prepare: Callable[[Run[S, T]], None] | None = None
    """Writes to the open folder before any job."""
    dry_run: Callable[[Run[S, T]], Tables] | None = None
    """By default, the jobs' costs."""
    example: Callable[[Run[S, T]], Example] | None = None
    """One item for the page, as pairs of a label and a text. It is hidden with the run's texts."""
    can_merge: bool = True

    def __post_init__(self) -> None:
        if self.name in STUDIES and self._is_own:
            raise PragmaprobeError(f"{self.name} is the name of a built-in study; give yours another.")

    def __call__(self, model: Any = None, *, config: Path | str | None = None, **options: Any) -> Result:
        """Run the study, or resume it. The options are its flags, with `_` for `-`."""
        commands = read_settings(Path(config)) if config else [Filed()]
        return [self._command({"model": model, **options}, filed) for filed in commands][-1]

    def main(self) -> None:
        """Run the study from the command line."""
        run_alone(study_command(self.name, self.settings, self))

    @contextmanager
    def loaded(self, options: Mapping[str, Any], filed: Filed) -> Iterator[Run[S, T]]:
        """One command with its input checked, and its folder not yet open."""
        device = str(options.get("device") or filed.options.get("device", "auto"))
        with across_processes(device), relocating(), holding():
            settings, sources = gather(self.settings, self.name, options, filed)
            if not settings.dry_run:
                pick_device(settings.device)
            elif device_memory(planned_device(settings.device)) is None and not getattr(settings, "memory", None):
                say(
                    f"This machine has no {settings.device} device, so the plan needs least. Add --memory GB for yours."
                )
            out = settings.out.expanduser()
            run: Run[S, T] = Run(settings, RunFolder(out, earlier_record(out)), sources)
            with renaming(settings.column):
                run.inputs = self.load(run) if self.load else cast(T, None)
            yield run

    @contextmanager
    def opened(self, run: Run[S, T]) -> Iterator[None]:
        """Take the folder, or refuse if it holds the results of other settings, data or code."""
        with open_study(run.settings.out, run.settings.hide_texts) as run.folder:
            if FROM_STATES in run.record:
                raise PragmaprobeError(f"{run.folder.path} holds an analysis of given states. Choose another --out.")
            if "outputs" in run.record and "commands" not in run.record:
                run.record["began_earlier"] = True
            run.folder.pin(study=self.name)
            facts = {"settings": matched(run.settings, run.record), **(self.facts or _input_facts)(run)}
            if self._is_own:
                facts[CODE] = code_hash([*filter(None, [self.load]), *self.stages])
            run.folder.pin(**facts)
            if self.prepare:
                self.prepare(run)
            yield

    def publish(self, run: Run[S, T]) -> Result:
        if self._is_own and (keys := outdated(run.folder.parts())):
            raise PragmaprobeError(
                f"The output {keys[0]} rests on only some of an earlier stage's results. Make these runs in one "
                "folder, or add to its key what they differ in."
            )
        found = self.analyse(run)
        found = found if isinstance(found, Analysis) else Analysis(found)
        if self._is_own:
            found = replace(found, tables=plain_tables(found.tables, "`analyse` must give"))
        if self.example and (example := self.example(run)):
            found = replace(found, facts={**found.facts, EXAMPLE: stored(example)})
        note_command(run.folder, run.settings, run.sources)
        return publish(run.folder, self.name, found, self.page, getattr(run.settings, "bound", BOUND))

    @property
    def _is_own(self) -> bool:
        return is_own(self.settings)

    def _command(self, options: Mapping[str, Any], filed: Filed) -> Result:
        with noting_closed() as closed, self.loaded(options, filed) as run:
            if run.settings.dry_run:
                return Result((self.dry_run or self._workload)(run))
            with self.opened(run):
                memory = Memory(run.folder)
                for stage in range(len(self.stages)):
                    self._carry_out(stage, run, memory)
                memory.keep_only([])
                if self._is_own and closed:
                    run.folder.note(closed_sets=sorted(closed.union(run.record.get("closed_sets", ()))))
                return self.publish(run)

    def _carry_out(self, stage: int, run: Run[S, T], memory: Memory) -> None:
        if not self._is_own:
            return carry_out(list(self.stages[stage](run)), memory)
        if stage:
            drop_outdated(run.folder)
        parts = run.folder.parts()
        earlier = [part for part in parts if part[STAGE] < stage]
        # A resumed stage must choose the jobs that it chose at first, whatever it has saved since.
        run.hidden = {digest(part["key"]) for part in parts if part[STAGE] >= stage}
        require_distinct(jobs := list(self.stages[stage](run)), earlier)
        run.hidden = ()
        carry_out(jobs, memory, partial(OwnContext, stage=stage, earlier=earlier))

    def _workload(self, run: Run[S, T]) -> Tables:
        """Later stages may need the first one's results to know their jobs."""
        return {"workload": workload(list(self.stages[0](run)))}


def _input_facts(run: Run[Any, Any]) -> dict[str, Any]:
    if isinstance(run.inputs, StimulusSet | QuestionSet):
        data = {"name": run.inputs.name, "hash": run.inputs.content_hash, "credit": run.inputs.credit}
        groups = {"groups_hash": groups_fact(run.inputs)} if isinstance(run.inputs, StimulusSet) else {}
        return {"data": data | groups}
    return {"inputs_hash": joblib.hash(run.inputs)}
