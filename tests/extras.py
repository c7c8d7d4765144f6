"""Marks for the tests that need an extra which `make test-newest` leaves out."""

from importlib.util import find_spec

import pytest

needs_interp = pytest.mark.skipif(
    not (find_spec("transformer_lens") and find_spec("nnsight")), reason="needs the interp extra"
)
