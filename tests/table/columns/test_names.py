import numpy as np
import pandas as pd
import pytest
from faker import Faker

from qtabq import Categorical
from qtabq.table import infer
from qtabq.table.columns.names import are_names

SPELLINGS = {
    "given family": "{0} {1}".format,
    "family, given": "{1}, {0}".format,
    "capitals": lambda given, family: f"{given} {family}".upper(),
    "initial": lambda given, family: f"{given[0]}. {family}",
    "title": "Dr {1}".format,
}


def people(locale, spell, count=12):
    fake = Faker(locale)
    fake.seed_instance(0)
    return list(dict.fromkeys(spell(fake.first_name(), fake.last_name()) for _ in range(count)))


@pytest.mark.parametrize("locale", ["en_US", "de_DE", "es_MX", "it_IT"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_names_are_known_however_they_are_written(locale, spelling):
    assert are_names(people(locale, SPELLINGS[spelling]))


@pytest.mark.parametrize(
    "labels",
    [
        "April|May|June|July|August",
        "Georgia|Virginia|Jordan|Chad|Victoria",
        "Paris|Florence|Sofia|Sydney|Austin",
        "Ward A|Ward B|Ward C|Ward D",
        "rose|lily|daisy|iris|violet",
        "San Diego|San Jose|Santa Clara|Santa Cruz|Los Angeles",
        "Human Resources|Sales|Research and Development|Legal",
        "Honda Civic|Ford Focus|Toyota Corolla|Mazda Miata",
    ],
)
def test_other_labels_are_no_names(labels):
    assert not are_names(labels.split("|"))


def test_names_that_repeat_no_trait_stay_in_unless_declared():
    rng, staff = np.random.default_rng(0), people("en_GB", SPELLINGS["given family"])
    rows = pd.DataFrame({"seen by": rng.choice(staff, 900), "minutes": rng.integers(5, 60, 900)})
    assert not set(infer(rows).columns["seen by"].labels) & set(staff)
    assert set(infer(rows, {"seen by": Categorical()}).columns["seen by"].labels) == set(staff)
