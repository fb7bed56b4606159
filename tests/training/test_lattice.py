"""The parts of growth on a coupling map, each against a slow twin."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from scipy.optimize import minimize

from qtabq import Device
from qtabq.ansatz import Ansatz, Rotation
from qtabq.circuits import AnsatzProgram, two_qubit_count
from qtabq.engines.intrinsics import pack_rows
from qtabq.table import infer
from qtabq.table.layouts.grown import narrowed
from qtabq.table.layouts.linked import linked_layout
from qtabq.training.lattice.bits import count_cells, fit_terms, offered_bits
from qtabq.training.lattice.grow import fitted_model
from qtabq.training.lattice.objective import Workspace, objective
from qtabq.training.lattice.routing import (
    ENDING,
    LINKS,
    MOST_LINKS,
    NONE,
    ORDER,
    SITE,
    Walks,
    route,
)
from qtabq.training.lattice.sites import lattice_of

BITS = 6
LETTER_H = [[0, 1], [1, 2], [1, 3], [3, 5], [4, 5], [5, 6]]
CHIPS = [
    Device("line", num_qubits=8),
    Device("all_to_all", num_qubits=7),
    Device(GenericBackendV2(7, coupling_map=LETTER_H, seed=0)),
]


def chain(rng, rows=3000):
    """Flags that each repeat the one before four times in five."""
    return np.logical_xor.accumulate(rng.random((BITS, rows)) < [[0.5]] + [[0.2]] * (BITS - 1))


def routed(design, flags, device):
    lattice, layout = lattice_of(device, 7), Ansatz(",".join(["n1"] * BITS), ())
    assert design[:, SITE].max() < len(lattice.qubits)
    ones, rng = np.ones(BITS), np.random.default_rng(0)
    bits = offered_bits(flags, None, layout, [False] * BITS, ones, rng)
    walks = Walks.empty(BITS, len(lattice.qubits))
    steps = walks.steps[: route(design, lattice, walks)]
    return SimpleNamespace(design=design, bits=bits, lattice=lattice, walks=walks, steps=steps)


def random_design(rng):
    design = np.full((BITS, LINKS + MOST_LINKS), NONE)
    design[:, ORDER] = order = rng.permutation(BITS)
    design[:, SITE], design[:, ENDING] = rng.permutation(7)[:BITS], rng.integers(3, size=BITS)
    for turn, bit in enumerate(order):
        controls = rng.permutation(order[:turn])[: rng.integers(turn + 1)]
        slots = LINKS + rng.permutation(MOST_LINKS)[: len(controls)]
        design[bit, slots] = 2 * controls + rng.integers(2, size=len(controls))
    return design


def chain_design(links):
    design = np.full((BITS, LINKS + MOST_LINKS), NONE)
    design[:, ORDER], design[:, SITE], design[:, ENDING] = range(BITS), range(BITS), 0
    design[links, LINKS] = 2 * (np.array(links, int) - 1)
    return design


def measured_chances(circuit):
    wire = {s.clbits[0]: s.qubits[0] for s in circuit.data if s.name == "measure"}
    wires = [circuit.find_bit(wire[clbit]).index for clbit in circuit.clbits]
    return Statevector(circuit.remove_final_measurements(inplace=False)).probabilities(wires)


@pytest.fixture(scope="module")
def flags():
    return chain(np.random.default_rng(0))


@pytest.fixture(scope="module")
def schema(flags):
    return linked_layout(infer(pd.DataFrame(flags.T), detect_rules=False), 1)


@pytest.mark.parametrize("seed", range(45))
def test_any_design_runs_on_coupled_qubits_with_the_ansatzs_distribution(seed, flags, schema):
    rng, device = np.random.default_rng(seed), CHIPS[seed % 3]
    search = routed(random_design(rng), flags, device)
    ansatz = fitted_model(search, schema, flags, device.name).ansatz
    angles = rng.normal(size=ansatz.num_angles)
    template = AnsatzProgram(ansatz).template(fractional=bool(seed % 2))
    circuit = template.circuit.assign_parameters(template.angle_map(angles[None])[0])
    expected = Statevector(ansatz.circuit(angles, measure=False)).probabilities()
    np.testing.assert_allclose(measured_chances(circuit), expected, atol=1e-9)
    site = dict(zip(circuit.qubits, ansatz.routes.layout, strict=True))
    pairs = [[site[q] for q in s.qubits] for s in circuit.data if s.name in ("cz", "rzz")]
    assert seed % 2 or len(pairs) == two_qubit_count(ansatz)
    couplers = device.target.build_coupling_map()
    assert couplers is None or all(couplers.distance(*pair) == 1 for pair in pairs)


def test_a_chain_of_neighbours_takes_one_gate_a_link(flags, schema):
    model = fitted_model(
        routed(chain_design([1, 2, 3, 4, 5]), flags, CHIPS[0]), schema, flags, "line"
    )
    assert two_qubit_count(model.ansatz) == 5
    drawn = model.engine.sample(model.angles, 50_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(flags), atol=0.015)
    with pytest.raises(ValueError, match="planned for other rotations"):
        replace(model.ansatz, rotations=[*model.ansatz.rotations, Rotation.ry(0)])
    far = [*model.ansatz.rotations, Rotation.ry(5, controls=[0])]
    with pytest.raises(ValueError, match="does not reach"):
        AnsatzProgram(replace(model.ansatz, rotations=far)).template()


def test_worth_knows_which_links_matter_and_what_noise_costs(flags):
    def value(links, caution=1.0):
        s = routed(chain_design(links), flags, CHIPS[0])
        work = Workspace.empty(BITS, len(s.lattice.qubits))
        return objective(s.design, s.walks, len(s.steps), s.bits, s.lattice, work, caution), work

    whole, work = value([1, 2, 3, 4, 5], caution=0.0)
    np.testing.assert_allclose(work.implied, np.cov(flags), atol=0.015)
    without_end, without_middle = value([2, 3, 4, 5])[0], value([1, 2, 4, 5])[0]
    assert whole > value([1, 2, 3, 4, 5])[0] > without_end > without_middle > value([])[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_bits_fit_is_the_maximum_of_its_likelihood(seed):
    flags = chain(np.random.default_rng(seed), rows=1000)
    controls, terms = np.array([4, 1, 2]), np.array([0, 1, 2, 4, 5])
    counts = count_cells(pack_rows(flags), pack_rows(flags[:1] | True)[0], 3, controls)
    cells = [1, 2, 4] @ flags[controls]
    assert counts.tolist() == [np.bincount(cells, w, 8).tolist() for w in (None, flags[3])]
    signs = np.array([[(-1) ** (cell & term).bit_count() for term in terms] for cell in cells])

    def loss(weights):
        chance = np.sin(signs @ weights / 2) ** 2
        return -np.log(np.where(flags[3], chance, 1 - chance)).sum()

    found, weights = fit_terms(counts, terms, 60)
    best = minimize(loss, [np.pi / 2, 0, 0, 0, 0], method="Powell").fun
    assert (-found, loss(weights)) == pytest.approx((best, best), abs=0.1)


def test_rows_of_one_subject_count_once(flags):
    layout, rng = Ansatz(",".join(["n1"] * BITS), ()), np.random.default_rng(0)
    copies, subjects = flags[:, :500].repeat(6, axis=1), np.arange(500).repeat(6)
    bits = offered_bits(copies, subjects, layout, [False] * BITS, np.ones(BITS), rng)
    np.testing.assert_allclose(bits.repeats, 6, rtol=1e-3)


def test_the_lattice_leaves_out_dead_couplers_and_prices_the_rest():
    device = Device("fake_fez")
    lattice = lattice_of(device, 156)
    errors = {pair: site.error for pair, site in device.target["cz"].items()}
    sites = np.argwhere(lattice.distance == 1)
    used = np.array([errors[tuple(pair)] for pair in lattice.qubits[sites].tolist()])
    assert used.max() < 0.4 < max(errors.values())
    assert np.corrcoef(used, lattice.flips[tuple(sites.T)])[0, 1] > 0.95
    assert len(lattice_of(device, 20).qubits) < len(lattice.qubits)


def test_the_first_bit_of_a_column_is_the_one_that_others_depend_on():
    rng = np.random.default_rng(0)
    label, size = rng.choice(list("abcdef"), 4000), rng.random(4000)
    size[:200] = np.nan
    table = pd.DataFrame({"label": label, "size": size, "x": rng.normal(size=4000)})
    table["odd"] = np.isin(label, list("bdf")) ^ (rng.random(4000) < 0.1)
    table["large"] = (table["x"] > 0.9) ^ (rng.random(4000) < 0.05)
    schema = narrowed(linked_layout(infer(table), 3), [1] * 5)
    first = dict(zip(table, schema.encode(table).T, strict=True))
    assert abs(np.corrcoef(first["label"], np.isin(label, list("bdf")))[0, 1]) > 0.999
    assert np.mean(first["x"] == (table["x"] > 0.9)) > 0.98
    assert (first["size"] == np.isnan(size)).all()
