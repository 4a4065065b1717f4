"""A grid file is checked as a whole before any work."""

from pathlib import Path

import pytest

import lemonkit
from commands import error_of

STUDIES = Path(__file__).parents[2] / "studies"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least_trainings"), [("full", 21), ("small", 21), ("cholect50", 10)])
def test_the_studies_resolve(name, least_trainings, tmp_path):
    stages = lemonkit.plan_ablation(STUDIES / f"{name}.toml", tmp_path)
    assert sum(stage.name == "pretrain" for stage in stages) >= least_trainings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('baseline.head = "knn"\ngrid.heads = ["knn"]', "did you mean 'head'?"),
        ('baseline.head = "tcn"\ngrid.head = ["knn"]', "is not among the grid's"),
        ('baseline.head = "knn"\ngrid.head = ["knn", "dpt"]', "'dpt' suits none"),
        ('baseline.head = "knn"\ngrid.objective = "dino"', "`inputs` must name the videos"),
        ('baseline.head = "knn"\ngrid.curation = "raw"', "has no [curation.raw]"),
        ('baseline.head = "knn"\ngrid.curation = "raw"\ncuration.raw.without = "trimm"', "did you mean 'trim'?"),
        (
            '[comparison.a]\ngrid.head = "knn"\nbaseline.head = "knn"\nsettings.pretrain.step = 3',
            "grid.toml: comparison.a: ",
        ),
        ("baseline.seed = 0", "baseline.seed is no axis"),
        ('grid.head = "knn"', "it needs either a `baseline`"),
        pytest.param(f'baseline.head = "knn"\ngrid.seed = {list(range(6000))}', "10,000 cells", id="too large"),
    ],
)
def test_a_wrong_grid_fails_before_any_work(grid_file, tmp_path, text, message):
    assert message in error_of("ablate", grid_file(text), "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
