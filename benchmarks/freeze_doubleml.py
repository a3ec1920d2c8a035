"""Write tests/data/doubleml.json: DoubleMLIRM on the data, folds and learners of the test."""

import json
import sys
from pathlib import Path

import doubleml
import numpy as np

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from models import doubleml_case  # noqa: E402

values = {"doubleml_version": doubleml.__version__}
for name in ("linear", "neighbours"):
    data, regressor, classifier = doubleml_case(name)
    model = doubleml.DoubleMLIRM(
        doubleml.DoubleMLData(data, "Y", "A", ["X", "W"]),
        regressor,
        classifier,
        draw_sample_splitting=False,
    )
    model.set_sample_splitting(
        [(np.flatnonzero(data.fold != k), np.flatnonzero(data.fold == k)) for k in range(5)]
    )
    model.fit()
    values[name] = {"estimate": model.coef[0], "se": model.se[0]}
(TESTS / "data" / "doubleml.json").write_text(json.dumps(values, indent=1) + "\n")
