"""The methods of the studies that read hidden states, and of `surprisal`."""

import math
from collections.abc import Iterator

from pragmaprobe.analysis.resampling import RESAMPLES
from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS
from pragmaprobe.data.tidy import CORRECTED, LAST, PSEUDO, SURPRISAL, TEST, headlines, rows_of
from pragmaprobe.findings.methods.draft import Draft, all_quoted, count, quoted
from pragmaprobe.sentences import listed

_NO_INTERVALS = "The stimuli have too few groups of related sentences for intervals or tests on hidden states."
_BASELINES = {WORDS: "a bag of words", UNTRAINED: "the same architecture with random weights"}
_SITES = {"residual": "the residual stream", "attention": "the output of attention", "mlp": "the output of the MLP"}
_PROBES = {
    "linear": "a logistic regression with an L2 penalty (C = 1)",
    "mass_mean": "a nearest-centroid classifier",
}


def crossover_methods(run: Draft) -> Iterator[str]:
    yield from _reading(run, "distances")
    factors, main = run.record["data"]["factors"], headlines(run.tables["distances"])["prompt_format"]
    yield (
        f"Following {run.authors('mazzaccara2026')}, we measured each factor by the distance between its levels' "
        "centroids at each layer: in the plane of the first two principal components, in the full space, and with "
        f"each dimension standardised. The standardised space in the {listed(list(main.unique()))} format was fixed in "
        "advance as the main view."
    )
    yield _bootstrap(run, "distances")
    if len(factors) > 1:
        first, second = map(quoted, factors[:2])
        yield (
            f"A crossover is claimed only if the band on the cross-validated squared distance of {second} less that of "
            f"{first} lies below zero at one layer, and above zero at a later one."
        )
    if "nulls" in run.tables:
        yield (
            f"The distances of {all_quoted(run.tables['nulls']['factor'])} were set against {RESAMPLES:,} permutations "
            f"of the labels that respect the groups, corrected across layers {run.cite('westfall1993')}."
        )
    if len(rivals := rows_of(run.tables, "advantages")):
        names = [_BASELINES.get(each, "the first model") for each in rivals["rival"].unique()]
        yield f"The lead of the second factor was compared, by paired bands, with that in {listed(names)}."


def probe_methods(run: Draft) -> Iterator[str]:
    yield from _reading(run, "probes" if "probes" in run.tables else "correlations")
    if len(probes := rows_of(run.tables, "probes")):
        kinds = [_PROBES.get(each) or quoted(run.settings["probe"]) for each in probes["probe"].unique()]
        splits = set(probes["split"])
        units = [f"{unit}s" for unit in ("group", "task", "frame") if unit in splits]
        yield (
            f"At each layer, we read each factor with {listed(kinds)}, standardised on the training rows. Accuracy is "
            f"cross-validated on unseen {listed(units)}, and weighs all cells of the design alike."
        )
        if TEST in splits:
            test = run.record["data"]["test"]
            yield f"The probes were also tested on {count(test['sentences'], 'sentence')} of {run.data(test)}."
        intervals = (
            f"An accuracy has the 95% interval of {run.authors('wilson1927')} on the effective number of rows, with "
            "the variance doubled, as the folds share their training rows. Verdicts rest on bands that cover all "
            "layers at once."
        )
        yield intervals if probes["low"].notna().any() else _NO_INTERVALS
    if len(rivals := rows_of(run.tables, "advantages")):
        yield (
            f"The same probes were trained on {listed([_BASELINES[each] for each in rivals['baseline'].unique()])}, as "
            "baselines."
        )
    extras = [
        f"{name} {run.cite(key)}"
        for table, name, key in (
            ("code_lengths", "code length", "voita2020"),
            ("selectivity", "selectivity", "hewitt2019"),
        )
        if table in run.tables
    ]
    yield f"We also report {listed(extras)}." if extras else ""
    if len(rated := rows_of(run.tables, "correlations")):
        yield (
            f"People's ratings ({all_quoted(rated['rating'])}) were correlated with a ridge regression's predictions "
            "for unseen items, and compared with the states by representational similarity "
            f"{run.cite('kriegeskorte2008')}."
        )
    yield run.verdicts()


def compare_methods(run: Draft) -> Iterator[str]:
    yield from _reading(run, "similarity")
    yield "The first model is the base."
    yield from changes_inside(run)
    yield from paths(run)


def changes_inside(run: Draft) -> Iterator[str]:
    probes = ", and by the accuracy of a cross-validated linear probe" if "probe_changes" in run.tables else ""
    yield (
        "Each layer was compared with the base's by linear CKA with the unbiased estimator "
        f"{run.cite('kornblith2019 song2012')}, by the distances between the factors' centroids{probes}."
    )
    yield _bootstrap(run, "similarity")


def paths(run: Draft) -> Iterator[str]:
    if (tests := rows_of(run.tables, "model_contrasts")).empty:
        return
    if (steps := tests["step"].nunique()) > 1:
        yield f"The models were measured at {steps} points of training."
    if tests["against"].isin(tests["arm" if "arm" in tests else "model"]).any():
        yield (
            "The tuned conditions were compared with each other, paired by item, under one band for all layers, steps "
            "and measures."
        )
    if tests["runs"].max() > 1:
        yield "In comparisons of conditions, the variance between their runs is added to that between items."


def surprisal_methods(run: Draft) -> Iterator[str]:
    regions = run.tables["regions"]
    measured = [each for each in (SURPRISAL, CORRECTED, PSEUDO) if each in regions and regions[each].notna().any()]
    start = ", after a start token" if run.settings["bos"] else ""
    yield (
        f"We scored {_stimuli(run)} with {run.models()}, {run.formats('regions')}{start}, and summed over the tokens of"
        f" the region{'s' if regions['region'].nunique() > 1 else ''} {all_quoted(regions['region'])}. {run.sampled()}"
    )
    if SURPRISAL in measured:
        yield "Surprisal is the negative log probability of a word given all before it, in bits."
    if CORRECTED in measured:
        yield f"We also give it with the probability of the word's end counted in {run.cite('oh2024 pimentel2024')}."
    if PSEUDO in measured:
        yield (
            f"A masked model gives the pseudo-log-likelihood, with the rest of each word masked {run.cite('kauf2023')}."
        )
    if len(tests := rows_of(run.tables, "effects")):
        kinds = [{True: "paired t tests", False: "Welch's t tests"}[each] for each in tests["paired"].unique()]
        yield (
            f"Main effects and interactions were tested over items by {listed(kinds)}, corrected for all regions and "
            f"effects of a model {run.cite('holm1979')}."
        )
    if len(tests := rows_of(run.tables, "correlations")):
        yield (
            f"The values were correlated with people's ratings ({all_quoted(tests['rating'])}), with 95% intervals "
            f"from a bootstrap over items, and corrected tests {run.cite('holm1979')}."
        )
    bounds = {
        "effects": f"{math.log2(1 + run.bound):.2g} bits of zero",
        "correlations": f"{run.bound:g} of a correlation of zero",
    }
    if used := [words for name, words in bounds.items() if name in run.tables]:
        yield run.verdicts(", or ".join(used))


def _stimuli(run: Draft) -> str:
    data = run.record["data"]
    factors = f", labelled for {all_quoted(data['factors'])}," if data["factors"] else ""
    return f"{count(data['sentences'], 'sentence')} of {run.data(data)}{factors}"


def _reading(run: Draft, table: str) -> Iterator[str]:
    settings, rows = run.settings, run.tables[table]
    regions = [each for each in (rows["region"].unique() if "region" in rows else [LAST]) if each != LAST]
    places = ["the last token of the prompt"] if "region" not in rows or LAST in set(rows["region"]) else []
    if regions:
        token = "the mean over the tokens" if settings.get("pool") == "mean" else "the last token"
        places.append(f"{token} of the region{'s' if len(regions) > 1 else ''} {all_quoted(regions)}")
    yield f"We gave {_stimuli(run)} to {run.models()}, {run.formats(table)}. {run.gaps(table)} {run.sampled()}"
    if lenders := run.record.get("template_lenders"):
        yield (
            "In the chat format, "
            f"{listed([f'{quoted(name)} used the template of {quoted(other)}' for name, other in lenders.items()])}."
        )
    site = settings.get("site", "residual")
    norm = (
        f", the last layer {'after' if settings['final_norm'] else 'before'} the final norm"
        if site == "residual"
        else ""
    )
    yield f"At every layer, we read {_SITES[site]} at {listed(places)}{norm}."


def _bootstrap(run: Draft, table: str) -> str:
    if run.tables[table]["shift_low" if table == "similarity" else "distance_low"].isna().all():
        return _NO_INTERVALS
    return (
        "Intervals are at 95%, from a bootstrap that gives random weights to whole groups of related sentences, and to "
        f"tasks and frames where each cell has five or more {run.cite('cameron2011')}. A band covers all layers at "
        "once."
    )
