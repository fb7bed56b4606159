from itertools import pairwise

import numpy as np
import pytest
import rustworkx

from qtabq import Ansatz, Device
from qtabq.circuits import AnsatzProgram, two_qubit_count
from qtabq.hardware.compiling.embedding import embed, line_of


def test_a_line_takes_the_smallest_detours_past_the_longest_path():
    comb = rustworkx.generators.path_graph(7)
    comb.add_edges_from_no_data([(site, comb.add_node(None)) for site in (2, 4)])
    distance = rustworkx.distance_matrix(comb)
    for length, detours in (7, 0), (8, 1), (9, 2):
        line = line_of(distance, length)
        assert len(set(line)) == length
        assert sum(distance[pair] - 1 for pair in pairwise(line)) == detours


def test_an_embedding_finds_a_hidden_grid():
    grid = rustworkx.generators.grid_graph(3, 3)
    pairs = np.random.default_rng(0).permutation(9)[np.array(grid.edge_list())]
    distance = rustworkx.distance_matrix(rustworkx.generators.grid_graph(4, 4))
    sites = embed(pairs, np.ones(len(pairs)), distance, 0)
    assert sorted(sites) == list(range(16))
    assert distance[tuple(sites[pairs].T)].max() == 1


@pytest.mark.parametrize(("columns", "most"), [(29, 1.0), (37, 1.5)])
def test_a_chain_past_100_qubits_takes_few_swaps_on_heron(columns, most):
    ansatz = Ansatz.layered("n1" + ",c4" * columns, wiring="chain")
    device = Device("fake_fez")
    layout = device.profile.layout.model_copy(update={"seeds": 1})
    device = device.replace(profile=device.profile.model_copy(update={"layout": layout}))
    found = device.resources(AnsatzProgram(ansatz)).transpiled.two_qubit_gates
    assert found <= most * two_qubit_count(ansatz)
