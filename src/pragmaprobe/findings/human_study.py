"""Say how far the raters have come, and what their ranks show."""

from pragmaprobe.data.tidy import Tables, ci_columns, rows_of
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.human_page import estimate, system_names
from pragmaprobe.sentences import listed


def human_finding(tables: Tables, lost: list[str]) -> str:
    raters, sentences = tables["raters"], []
    if lost:
        sentences.append(
            f"Ranks that were imported from {listed(lost)} have been deleted from this folder; "
            "import their files again with --rankings."
        )
    if "points" not in tables:
        return " ".join(sentences) or (
            f"No ranks yet. Send each of the {len(raters)} raters their own page or workbook from sheets/, and nothing "
            "else of this folder: tables/key.csv names the models. Import what comes back with --rankings."
        )
    sentences.append(f"Raters have returned {raters['ranked'].sum()} of the {raters['questions'].sum()} rankings.")
    names = system_names(tables["points"])
    for dataset, rows in tables["points"].groupby("dataset", sort=False):
        best_first = rows.sort_values("points", ascending=False, kind="stable").iterrows()
        scores = [f"{names[row['system']]} {estimate(row[ci_columns('points')], '.2f')}" for _, row in best_first]
        where = f" on {dataset}" if dataset else ""
        sentences.append(f"Mean points{where}, of {len(rows)}: {listed(scores)}.")
        if rows["points_low"].isna().all():
            sentences.append("There are too few raters or questions for intervals.")
        else:
            differences = rows_of(tables, "differences", dataset=dataset)
            sentences += verdict_sentences(differences, "differences in mean points", in_points=False)
        for _, row in rows_of(tables, "agreement", dataset=dataset).iterrows():
            sentences.append(f"Two raters' ranks correlate at {estimate(row[ci_columns('spearman')], '+.2f')}.")
    return " ".join(sentences)
