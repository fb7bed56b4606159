from functools import reduce

import mthree
import numpy as np
import pandas as pd
import pytest
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qtabq import BudgetError, Device, Noise, QuantumSynthesizer
from qtabq.mitigation.readout import unfold
from qtabq.mitigation.requests import MitigatedRequest
from qtabq.model.decoding import to_strings
from tests.hardware.standin import stand_in
from tests.synthesis.noisy_tables import distance, noisy, pairs, weather, weather_model

TABLE = weather()


def misreading(bits, errors, rng):
    return bits ^ (rng.random(bits.shape) < np.where(bits, errors[:, 1], errors[:, 0]))


def shares(bits):
    return np.bincount(bits @ 2 ** np.arange(bits.shape[1]), minlength=2 ** bits.shape[1]) / len(
        bits
    )


def matrices(errors):
    return [np.array([[1 - up, down], [up, 1 - down]]) for up, down in errors]


@pytest.mark.parametrize("seed", range(4))
def test_narrow_shots_become_what_mthree_and_the_inverse_matrix_give(seed):
    rng = np.random.default_rng(seed)
    width = 2 + seed
    errors, chances = rng.uniform(0.01, 0.12, (width, 2)), rng.dirichlet(np.full(2**width, 0.5))
    true = rng.choice(2**width, 50_000, p=chances)[:, None] >> np.arange(width) & 1 > 0
    read = misreading(true, errors, rng)
    mended = unfold(read, errors, rng)
    inverse = np.linalg.solve(reduce(np.kron, matrices(errors)[::-1]), shares(read))
    m3 = mthree.M3Mitigation()
    m3.cals_from_matrices([matrix.astype(np.float32) for matrix in matrices(errors)])
    counts = pd.Series(to_strings(read)).value_counts().to_dict()
    nearest = m3.apply_correction(counts, range(width), width).nearest_probability_distribution()
    theirs = np.bincount([int(key, 2) for key in nearest], list(nearest.values()), 2**width)
    for oracle in inverse, theirs:
        assert np.abs(shares(mended) - oracle).sum() / 2 < 0.005
    assert np.abs(shares(read) - inverse).sum() / 2 > 0.03
    assert (mended != read).mean() < (true != read).mean()


def test_a_parity_that_no_pair_of_bits_shows_is_restored():
    rng, errors = np.random.default_rng(0), np.full((4, 2), 0.05)
    free = rng.random((20_000, 3)) < 0.5
    read = misreading(np.c_[free, free.sum(axis=1) % 2 > 0], errors, rng)
    odd = [(bits.sum(axis=1) % 2).mean() for bits in (read, unfold(read, errors, rng))]
    assert odd[0] > 0.16 and odd[1] < 0.02


def test_a_wide_circuit_gets_its_columns_and_relations_back():
    table = pairs(20, 1000)
    model, device = QuantumSynthesizer(random_state=0).fit(table), noisy(readout=(0.04, 0.1))
    exact = model.sample(50_000, random_state=0)

    def errors(rows):
        ties = [[x[f"a{i}"].corr(x[f"b{i}"]) for i in range(20)] for x in (rows, exact)]
        return abs((rows.mean() - exact.mean()).mean()), abs(np.subtract(*ties).mean())

    bits = misreading(
        model.encode(exact[:8000]), device.readout_errors(model), np.random.default_rng(0)
    )
    assert len(np.unique(bits, axis=0)) == len(bits)  # which leaves mthree nothing to work with
    assert (np.array(errors(model.decode(bits))) > [0.04, 0.1]).all()
    mended = model.decode(bits, readout_mitigation=True, device=device, random_state=0)
    assert (np.array(errors(mended)) < [0.004, 0.015]).all()


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_sample_measures_the_errors_undoes_them_and_says_so(ansatz):
    model, device = weather_model(ansatz), noisy(readout=(0.05, 0.12))
    options = {"device": device, "readout_mitigation": True, "keep_shots": True, "random_state": 0}
    rows, exact = model.sample(20_000, **options), model.sample(60_000, random_state=0)
    plain = model.sample(20_000, device=device, random_state=0)
    assert len(rows) == 20_000 and distance(rows, exact) < 0.03 < 0.08 < distance(plain, exact)
    np.testing.assert_allclose(rows.attrs["readout_errors"], [[0.05, 0.12]] * 5, atol=0.025)
    attrs, raw = rows.attrs, np.array(rows.attrs["raw_shots"])
    assert attrs["shots"] == len(raw) + attrs["calibration_shots"]
    assert len(raw) < 0.85 * plain.attrs["shots"]  # as most invalid shots are mended
    assert attrs["valid_share"] == pytest.approx(plain.attrs["valid_share"], abs=0.015)
    changed = raw[attrs["row_shots"]] != to_strings(model.encode(rows))
    assert attrs["flipped_share"] == changed.mean() > 0 == plain.attrs["flipped_share"]
    assert attrs["repaired_share"] == 0 and "readout_errors" not in plain.attrs


def test_mitigation_knows_nothing_of_the_exact_model():
    model, errors = weather_model(), np.full((5, 2), 0.05)
    bits = np.random.default_rng(0).random((30_000, 5)) < 0.5
    first, second = (
        each.decode(bits, invalid="drop", readout_mitigation=errors, random_state=0)
        for each in (model, model.with_angles(-model.angles_ + 1))
    )
    assert first.equals(second)
    np.testing.assert_allclose(first.value_counts(normalize=True), 1 / 12, atol=0.015)


def test_known_errors_cost_no_shots_and_also_mend_a_distribution():
    model, device = weather_model(), noisy(readout=(0.05, 0.12))
    errors, exact = device.readout_errors(model), model.sample(60_000, random_state=0)
    rows = model.sample(9000, device=device, readout_mitigation=errors, shots=10_000)
    assert rows.attrs["shots"] == 10_000 and "calibration_shots" not in rows.attrs
    chances, given = device.probabilities(model), matrices(errors)
    rows = model.decode(chances, n=30_000, readout_mitigation=given, random_state=0)
    assert distance(rows, exact) < 0.015 and rows.attrs["readout_errors"] == errors.tolist()
    assert rows.attrs["flipped_share"] > 0.2 and rows.attrs["valid_share"] < 0.85


def test_calibration_uses_the_qubits_on_which_a_routed_circuit_ends():
    model, own = weather_model("layered"), {q: (0.02 * q, 0.3 - 0.04 * q) for q in range(7)}
    device = Device("line", num_qubits=7, layout=[6, 0, 3, 1, 5], noise=Noise(readout=own))
    expected = device.readout_errors(model)
    assert expected.tolist() != [list(own[q]) for q in device.layout(model)]
    request = MitigatedRequest.of(device, model.program(), model.angles_)
    calibration = request.split(device.run(*request.call(200_000), random_state=0).bits)[1]
    np.testing.assert_allclose(request.readout_errors(calibration), expected, atol=0.01)


def test_calibration_runs_under_an_aer_model_without_x_or_readout_errors():
    noise = NoiseModel(["rz", "sx", "cz"])
    noise.add_all_qubit_quantum_error(depolarizing_error(0.02, 2), "cz")
    rows = weather_model().sample(9, device=Device("aer", noise=noise), readout_mitigation=True)
    assert not np.any(rows.attrs["readout_errors"]) and rows.attrs["valid_share"] < 0.95


def test_a_correction_and_mitigation_do_not_both_make_up_for_readout_errors():
    model, device = weather_model(), noisy(readout=(0.02, 0.15))
    options = {"device": device, "readout_mitigation": True, "random_state": 0}
    tuned = model.fine_tune(TABLE, device, rounds=1, shots=3000, random_state=0)
    with pytest.warns(UserWarning, match="gets the ideal angles"):
        assert tuned.sample(500, **options).equals(model.sample(500, **options))


def test_a_qubit_that_reads_at_random_is_left_alone():
    bits, rng = np.random.default_rng(0).random((500, 2)) < 0.3, np.random.default_rng(0)
    with pytest.warns(UserWarning, match=r"Bits \[1\] are read little better"):
        mended = unfold(bits, np.array([[0.1, 0.1], [0.5, 0.5]]), rng)
    assert (mended != bits).any(axis=0).tolist() == [True, False]
    assert unfold(bits[:0], np.full((2, 2), 0.1), rng).shape == (0, 2)


@pytest.mark.parametrize("twirling", [False, True])
def test_on_ibm_calibration_is_priced_sent_and_resumed_with_the_shots(tmp_path, twirling):
    model, options = weather_model(), {"readout_mitigation": True, "shots": 5000}
    (profile := tmp_path / "own.toml").write_text(f"[twirling]\nmeasure = {str(twirling).lower()}")
    with stand_in(tmp_path) as ibm:
        with pytest.raises(BudgetError, match="needs about 4 "):
            model.submit(3000, device=ibm.device(run="poor", max_qpu_seconds=3), **options)
        assert not ibm.jobs
        job = model.submit(3000, device=ibm.device(profile=profile), **options)
        rows = model.sample(3000, device=ibm.device(profile=profile), **options)
        assert rows.equals(job.result()) and list(ibm.jobs) == rows.attrs["job_ids"] == ["job0"]
    assert (rows.attrs["shots"], rows.attrs["calibration_shots"]) == (5000, 1000)
    assert not np.any(rows.attrs["readout_errors"])  # the stand-in has no noise
    assert distance(rows, TABLE) < 0.04


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": None}, "needs a device"),
        ({"readout_mitigation": "m3"}, "must be True, False"),
        ({"readout_mitigation": [[0.1, 0.1]]}, "circuit's 5 bits"),
        ({"readout_mitigation": [[0.1, np.nan]] * 5}, "circuit's 5 bits"),
        ({"shots": 100}, "140 or more"),
        ({"device": "heron_dynamic"}, "need a static profile"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        weather_model().sample(100, **{"device": "aer", "readout_mitigation": True} | options)
    with pytest.raises(ValueError, match="needs device="):
        weather_model().decode({"00001": 3}, readout_mitigation=True)
