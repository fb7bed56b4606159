from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qtabq


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    sick, asked = rng.random(4000) < 0.3, rng.random(4000) < 0.8
    level = np.exp(rng.normal(np.where(sick, 4, 1.6), 0.6)).round(1)
    cells = np.select([level < 5, level > 100], ["<5", ">100"], level.astype(str)).astype(object)
    cells[rng.random(4000) < 0.05] = "refused"
    return pd.DataFrame({"sick": sick, "asked": asked, "crp": np.where(asked, cells, None)})


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("words") / "model.qtabq"
    qtabq.QuantumSynthesizer(random_state=0, progress=False).fit(table).save(path)
    return qtabq.load(path)


def by_answer(rows):
    kind = rows["crp"].fillna("blank").str.replace(r"^[\d.]+$", "number", regex=True)
    return rows.groupby(kind)[["sick", "asked"]].mean().assign(share=kind.value_counts(True))


def test_each_word_keeps_its_own_relations(table, model):
    rows = model.sample(20_000, random_state=0)
    assert list(rows) == list(table)
    assert (by_answer(rows) - by_answer(table)).abs().max(axis=None) < 0.06


@pytest.mark.parametrize(("word", "sick"), [(">100", 1), ("<5", 0), (None, 0.3)])
def test_a_word_is_a_condition_of_its_own(model, word, sick):
    rows = model.sample(1000, conditions={"crp": word}, random_state=0)
    assert rows["sick"].mean() == pytest.approx(sick, abs=0.07)
    assert rows["asked"].mean() == pytest.approx(float(word is not None), abs=0.05)


def test_scores_and_impute_read_the_word(model):
    rows = pd.DataFrame({"sick": True, "asked": True, "crp": [">100", "<5"]})
    high, low = model.score_samples(rows)
    assert high > low + 2
    holes = pd.concat([rows] * 100, ignore_index=True).assign(sick=None)
    filled = model.impute(holes, random_state=0)
    assert (filled["sick"] == (filled["crp"] == ">100")).mean() > 0.95


def test_a_stored_model_keeps_its_words_and_its_pool():
    model = qtabq.load(Path(__file__).parents[2] / "formats" / "v3" / "words.qtabq")
    rows = model.sample(2000, random_state=0)
    assert (
        rows["sick"][rows["crp"] == ">100"].mean()
        > 0.9
        > 0.1
        > rows["sick"][rows["crp"] == "<5"].mean()
    )
    assert set(rows["zip"]) == {7, 8}
