"""Any scikit-learn classifier or pipeline as a probe."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from pragmaprobe.analysis.design import Codes
from pragmaprobe.analysis.estimator_text import from_text, to_text
from pragmaprobe.analysis.spaces import Layer
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line


@dataclass(frozen=True, eq=False)
class Classifier:
    """A user's classifier. Build one with `classifier`."""

    estimator: Any
    """A copy, which is never fitted."""
    name: str
    """As tables show it."""
    text: str
    """Its class and parameters. Two classifiers with the same text give the same results."""
    _warned: set[tuple[str, int]] = field(default_factory=set, repr=False)

    def predict(self, train: Layer, labels: Codes, test: Layer, *, scale: bool, seed: int) -> np.ndarray:
        """Fit a fresh copy, and predict the test rows. `seed` fills every `random_state` that is unset."""
        estimator = clone(self.estimator)
        unset = [name for name, value in estimator.get_params().items() if value is None]
        estimator.set_params(**{name: seed for name in unset if name.rpartition("__")[2] == "random_state"})
        if scale:
            estimator = make_pipeline(StandardScaler(), estimator)
        with warnings.catch_warnings(record=True) as caught:
            try:
                found = estimator.fit(train, labels).predict(test)
            except (TypeError, ValueError) as error:
                raise PragmaprobeError(
                    f"The probe {self.name} fails on {len(train)} {'standardised ' if scale else ''}rows of width "
                    f"{train.shape[1]} ({first_line(error)}). Change its parameters, or choose another."
                ) from error
        # A study has thousands of fits, and scikit-learn would warn anew for each.
        for warning in caught:
            if (place := (warning.filename, warning.lineno)) not in self._warned:
                self._warned.add(place)
                warnings.warn_explicit(warning.message, warning.category, *place)
        return np.asarray(found)


def classifier(probe: Any) -> Classifier:
    """Check a classifier, given as an object or as text such as `sklearn.svm.LinearSVC(C=0.1)`."""
    if isinstance(probe, Classifier):
        return probe
    estimator = from_text(probe) if isinstance(probe, str) else probe
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__") or not is_classifier(estimator):
        raise PragmaprobeError(
            f"The probe {excerpt(str(probe))} is not a scikit-learn classifier. Pass one such as LinearSVC(), with its "
            "brackets, or a pipeline that ends in one."
        )
    try:
        copy = clone(estimator)
    except (AttributeError, RuntimeError, TypeError) as error:
        raise PragmaprobeError(f"scikit-learn cannot clone the probe for each fold ({first_line(error)}).") from error
    return Classifier(copy, _name(copy), to_text(copy))


def _name(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        return " + ".join(_name(step) for _, step in estimator.steps if step not in (None, "passthrough"))
    return type(estimator).__name__
