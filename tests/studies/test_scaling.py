from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from qtabq.ansatz import Ansatz, Rotation
from qtabq.circuits import AnsatzProgram
from qtabq.hardware import Device, load_profile
from qtabq.studies.scaling import fit_power_law, scaling_report
from qtabq.studies.scaling_families import SIZES, grown_family, layered_families

WIDTHS = (5, 8, 12, 18, 26)
N = np.array(SIZES)


def all_pairs(width):
    return Ansatz(f"n{width}", [Rotation.yy(*pair) for pair in combinations(range(width), 2)])


def neighbours(width):
    return Ansatz.layered(f"n{width}", depth=2)


@pytest.fixture(scope="module")
def report():
    families = {"<b>$pairs^$": map(all_pairs, WIDTHS), "_neighbours": map(neighbours, WIDTHS)}
    return scaling_report(families, profiles=["all_to_all", "line"])


def test_a_quadratic_circuit_is_not_linear(report):
    assert report.verdict == "not linear"
    assert report.fits["verdict"].tolist() == ["not linear", "linear"] * 2
    assert report.fits["exponent"].iloc[0] == pytest.approx(2, abs=0.15)


def test_counts_are_those_after_routing(report):
    pairs = report.table[report.table["family"].str.contains("pairs")].set_index("profile")
    expected = [width * (width - 1) for width in WIDTHS]
    assert pairs.loc["all_to_all", "two_qubit_gates"].tolist() == expected
    assert pairs.loc["line", "unrouted_two_qubit_gates"].tolist() == expected
    assert (pairs.loc["line", "two_qubit_gates"] > expected).all()


def test_the_report_shows_itself_and_keeps_names_as_text(report):
    page = report._repr_html_()
    assert "not linear" in repr(report)
    assert "data:image/png" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    legend = [text.get_text() for text in report.plot().axes[1].get_legend().get_texts()]
    assert legend[1] == "_neighbours: 1.00, linear"


def test_default_families_cover_both_wirings_and_grown_circuits():
    report = scaling_report(profiles="all_to_all", sizes=[5, 9, 13, 21])
    fits = report.fits.loc["all_to_all"]
    assert list(fits.index) == [*layered_families([5]), "grown"]
    assert fits.loc["chain, more registers", "verdict"] == "linear"
    grown = report.table[report.table["family"] == "grown"]
    assert grown["qubits"].is_monotonic_increasing
    assert (grown["two_qubit_gates"] > 0).all()


def test_circuits_grown_for_a_profile_keep_their_planned_qubits():
    device = Device(load_profile("heron"))  # named after the profile, and not after its chip
    (ansatz,) = grown_family([9], device=device)
    assert device.layout(AnsatzProgram(ansatz)) == ansatz.routes.layout


def test_a_device_is_used_as_it_is_and_may_be_too_small():
    device = Device("line", num_qubits=12)
    models = [SimpleNamespace(ansatz_=all_pairs(width)) for width in WIDTHS]
    report = scaling_report({"models": models}, profiles=device)
    counts = report.table["two_qubit_gates"]
    assert counts.isna().tolist() == [False, False, False, True, True]
    assert counts[2] == device.compile(AnsatzProgram(all_pairs(12))).num_nonlocal_gates()
    assert report.verdict == "inconclusive"
    assert "inconclusive" in report._repr_html_()


def test_layered_families_have_the_sizes_asked_for():
    sizes = [5, 6, 7, 8, 150, 400]
    for family in layered_families(sizes).values():
        assert [ansatz.num_qubits for ansatz in family] == sizes


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        (3 * N - 14, "linear"),
        (3 * N + 500, "linear"),
        (0 * N, "linear"),
        (N * np.log(N), "not linear"),
        (N**1.5, "not linear"),
        (2.0 ** (N / 10), "not linear"),
        (N * np.resize([1, 3], len(N)), "inconclusive"),
        (N * np.where(N < 60, 5.4, 9.5), "inconclusive"),
        (N**2 * np.where(N < 60, 1, 2), "not linear"),
    ],
)
def test_verdicts_on_known_growth(counts, verdict):
    assert fit_power_law(N, counts).verdict == verdict


def test_the_interval_usually_holds_the_true_exponent():
    rng = np.random.default_rng(0)
    fits = [fit_power_law(N, (4 * N**1.3 + 9) * rng.normal(1, 0.05, len(N))) for _ in range(60)]
    assert np.mean([fit.low <= 1.3 <= fit.high for fit in fits]) >= 0.85
    assert np.median([fit.high - fit.low for fit in fits]) < 0.2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"families": {"few": [neighbours(3)] * 5}}, ValueError, "'few' needs 4 widths"),
        ({"families": {"odd": ["n3"]}}, TypeError, "fitted models; got 'n3'"),
        ({"families": [neighbours(3)]}, ValueError, "map names"),
        ({"sizes": [2, 5, 9, 13]}, ValueError, "from 5 to 1000"),
        ({"profiles": "falcon"}, ValueError, "falcon"),
        ({"profiles": []}, ValueError, "at least one profile"),
    ],
)
def test_bad_input_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        scaling_report(**{"profiles": "line"} | options)
