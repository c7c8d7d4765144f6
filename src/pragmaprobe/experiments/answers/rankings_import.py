"""Add returned ranks to those that a study holds, and lose none of either."""

import pandas as pd

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.ranking_design import SHEET_QUESTION
from pragmaprobe.evaluation.returned_sheets import read_rankings
from pragmaprobe.experiments.answers import rankings_folder as folder
from pragmaprobe.experiments.human_study import HumanStudySettings
from pragmaprobe.progress import say
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.sentences import listed

MOST_FAULTS_SHOWN = 20
_RANK = [*SHEET_QUESTION, "code", "rank"]


def import_rankings(run: RunFolder, key: pd.DataFrame, settings: HumanStudySettings) -> None:
    """Where a file differs from the ranks that are held, the user chooses, and the other ranks are set aside."""
    held = folder.held(run)
    earlier = key[[*SHEET_QUESTION, "code"]].merge(held.get("ranks", pd.DataFrame(columns=["code", "rank"])))
    imported = dict(zip(earlier["code"], earlier["rank"], strict=True))
    returned, faults = read_rankings(settings.rankings, key, imported)
    if len(faults) and not settings.skip_incomplete:
        named = [f"{row.rater}, question {row.number}: {row.fault}." for row in faults.itertuples()]
        raise PragmaprobeError(f"{_first(named)} Mend these, or leave them out with --skip-incomplete.")

    returned["differs"] = [imported.get(row.code, row.rank) != row.rank for row in returned.itertuples()]
    differing = returned[returned.groupby([*SHEET_QUESTION, "file"])["differs"].transform("any").astype(bool)]
    if len(differing) and settings.on_conflict is None:
        raise PragmaprobeError(
            f"{_differences(differing)} Nothing was imported. Choose --on-conflict keep for the earlier ranks, or "
            "--on-conflict replace for the new ones; the others are then kept in tables/set_aside.csv."
        )
    if settings.on_conflict == "keep":
        returned, aside = returned.drop(differing.index), differing[_RANK].assign(reason="passed over")
    else:
        aside = earlier[earlier["code"].isin(differing["code"])].assign(reason="replaced")
    _require_agreement(returned)

    ranks = pd.concat([earlier, returned])[["code", "rank"]].drop_duplicates("code", keep="last").astype({"rank": int})
    done = set(key.loc[key["code"].isin(ranks["code"]), SHEET_QUESTION].itertuples(index=False, name=None))
    for row in faults.itertuples():
        if (row.rater, row.number) in done:
            say(f"{row.rater}, question {row.number}: {row.fault}, so the complete ranks of another file stand.")
    if len(differing):
        say(f"{_differences(differing)} The {'earlier' if settings.on_conflict == 'keep' else 'new'} ranks count.")
    before = held.get("skipped", faults)
    faults = pd.concat([before[~before["rater"].isin(faults["rater"])], faults], ignore_index=True)
    skipped = faults.loc[[(row.rater, row.number) not in done for row in faults.itertuples()]]
    folder.save_ranks(run, ranks, skipped, _with_new_versions(held.get("set_aside"), aside))


def _require_agreement(returned: pd.DataFrame) -> None:
    disputed = returned[returned.groupby("code")["rank"].transform("nunique") > 1]
    named = [
        f"{rater}: {listed(list(rows['file'].unique()))} differ in {_questions(rows)}."
        for rater, rows in disputed.groupby("rater")
    ]
    if named:
        raise PragmaprobeError(f"{_first(named)} Nothing was imported. Give --rankings only the file that counts.")


def _with_new_versions(held: pd.DataFrame | None, aside: pd.DataFrame) -> pd.DataFrame:
    """Importing a file again must not list its ranks again."""
    both = pd.concat([held, aside], ignore_index=True).astype({"number": int, "rank": int})
    both["version"] = both.groupby("code").cumcount()
    versions = {
        (reason, *zip(rows["code"], rows["rank"], strict=True)): rows.index
        for (*_, reason), rows in both.groupby([*SHEET_QUESTION, "version", "reason"], sort=False)
    }
    return both.loc[[row for rows in versions.values() for row in rows], [*_RANK, "reason"]]


def _differences(differing: pd.DataFrame) -> str:
    return _first(
        [
            f"{file} differs from the ranks that were imported for {rater}, in {_questions(rows)}."
            for (rater, file), rows in differing.groupby(["rater", "file"])
        ]
    )


def _questions(rows: pd.DataFrame) -> str:
    numbers = list(map(str, rows["number"].unique()))
    return f"question {numbers[0]}" if len(numbers) == 1 else f"questions {listed(numbers)}"


def _first(sentences: list[str]) -> str:
    rest = len(sentences) - MOST_FAULTS_SHOWN
    return " ".join(sentences[:MOST_FAULTS_SHOWN]) + (f" There are {rest} more." if rest > 0 else "")
