import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import qtabq
from qtabq.cli import main


def test_without_k_it_chooses_and_keeps_every_cell_as_typed(tmp_path, capsys, monkeypatch):
    rng, kinds = np.random.default_rng(0), np.arange(60) % 3
    typed = pd.DataFrame(
        {
            "zip": [f"{n:05d}" for n in rng.permutation(60)],
            "size": [f"{x:.3f}" for x in rng.normal(10 * kinds, 0.5)],
            "weight": ["NA", *(f"{x:.2e}" for x in rng.normal(50 * (kinds[1:] == 1), 2))],
            "version": np.array(["3.1", "3.10", "3.9"])[kinds],
        }
    )
    monkeypatch.chdir(tmp_path)
    typed.to_csv("in.csv", index=False)
    command = "cluster in.csv -o out.csv --feature-map angle --scaling minmax"
    assert main([*command.split(), *"--identifier zip --seed 0 --save m.qtabq".split()]) == 0
    assert "Chose 3 clusters" in capsys.readouterr().out
    written = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert adjusted_rand_score(kinds, written.pop("cluster")) == 1
    pd.testing.assert_frame_equal(written, typed)
    assert qtabq.load("m.qtabq").left_out_ == ["zip"]
