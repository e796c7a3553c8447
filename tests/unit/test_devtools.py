"""The checks that take too long for every run must still be able to start."""

import shutil

import pytest

from devtools import fuzz
from devtools.machine import CHECKOUT, run
from devtools.mutations import MUTATIONS


def test_the_parsers_pass_a_short_seeded_fuzzing(tmp_path):
    corpus = fuzz.seeded(tmp_path / "corpus")
    run(
        fuzz.build(tmp_path),
        "-seed=1",
        "-runs=100000",
        "-max_len=256",
        f"-artifact_prefix={tmp_path}/",
        corpus,
    )
    assert len(list(corpus.iterdir())) > len(fuzz.SEEDS)


@pytest.mark.parametrize("mutation", MUTATIONS.values(), ids=list(MUTATIONS))
def test_a_mutation_finds_its_check(tmp_path, mutation):
    original = CHECKOUT / "extension/src" / mutation.file
    (tmp_path / "src").mkdir()
    copy = shutil.copy(original, tmp_path / "src" / mutation.file)
    mutation.apply(tmp_path)
    assert copy.read_text() != original.read_text()
