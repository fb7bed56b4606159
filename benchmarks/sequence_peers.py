"""TabularARGN and SDV's PAR on a table of histories, and mostlyai-qa's scores of any sample.

Like `external_peers`, this imports nothing of qtabq and runs in that script's environment, with
`mostlyai-qa==1.10.*` and `sdv==2.*` added. It reads Parquet files, and prints one line of JSON.
Both peers have their default settings, except for `--cap`: the CPU minutes of each of TabularARGN's
trainings, or the subjects that PAR learns from and samples.
"""

import argparse
import json
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd


def halves(
    table: pd.DataFrame, args: argparse.Namespace
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the rows, and the subjects' traits as a table of their own if there are any."""
    traits = table.drop_duplicates(args.subject)[[args.subject, *args.traits]]
    return table.drop(columns=args.traits), traits if args.traits else None


def tabular_argn(table: pd.DataFrame, args: argparse.Namespace) -> pd.DataFrame:
    from mostlyai.engine import TabularARGN
    from mostlyai.engine._tabular import training

    training.time = SimpleNamespace(time=time.process_time)  # its cap then ignores other programs
    (rows, traits), key = halves(table, args), args.subject
    options = {"random_state": 0, "max_training_time": args.cap}
    if traits is None:
        model = TabularARGN(tgt_context_key=key, **options).fit(rows)
        return model.sample(n_samples=table[key].nunique())
    made = TabularARGN(tgt_primary_key=key, **options).fit(traits).sample(n_samples=len(traits))
    model = TabularARGN(tgt_context_key=key, ctx_data=traits, ctx_primary_key=key, **options)
    return model.fit(rows).sample(ctx_data=made)[list(rows)].merge(made, on=key)


def par(table: pd.DataFrame, args: argparse.Namespace) -> pd.DataFrame:
    from sdv.metadata import Metadata
    from sdv.sequential import PARSynthesizer

    keys = table[args.subject].drop_duplicates().sample(frac=1, random_state=0)[: args.cap]
    table = table[table[args.subject].isin(keys)]
    metadata = Metadata.detect_from_dataframes({"rows": table}, infer_keys=None)
    for name in table.select_dtypes("object"):
        metadata.update_column(name, sdtype="categorical")
    metadata.update_column(args.subject, sdtype="id")
    metadata.set_sequence_key(args.subject)
    model = PARSynthesizer(metadata, context_columns=args.traits)
    model.fit({"rows": table})
    return model.sample_sequences(len(keys))["rows"]


def score(
    real: pd.DataFrame, synthetic: pd.DataFrame, args: argparse.Namespace
) -> dict[str, float]:
    """Take the steps of `qa.report` that give these two figures, without its minutes of plots."""
    from mostlyai import qa
    from mostlyai.qa import reporting as steps

    qa.set_random_state(0)
    key, pairs, histories = args.subject, [], []
    pair_bins, history_bins = 10, 30  # counts at first, and then the real table's edges
    for table in (real, synthetic):
        rows, traits = halves(table, args)
        drawn = steps.prepare_data_for_accuracy(
            df_tgt=rows,
            df_ctx=traits,
            ctx_primary_key=key if args.traits else None,
            tgt_context_key=key,
            setup="1:N",
        )
        binned, pair_bins = steps.bin_data(drawn, pair_bins)
        whole, history_bins = steps.prepare_data_for_coherence(
            df_tgt=rows, tgt_context_key=key, bins=history_bins
        )
        pairs.append(binned)
        histories.append(whole)
    distinct = [steps.calculate_distinct_categories_per_sequence(x, key) for x in histories]
    real_distinct, bins = steps.bin_data(distinct[0], 10)
    _, real_holders, top, _ = steps.calculate_sequences_per_distinct_category(histories[0], key)
    holders = steps.calculate_sequences_per_distinct_category(histories[1], key, top)[1]
    two = steps.calculate_bivariates(*pairs)
    is_next = two["type"] == steps.NXT_COLUMN
    over_time = [
        two[is_next],
        steps.calculate_distinct_categories_per_sequence_accuracy(
            real_distinct, steps.bin_data(distinct[1], bins)[0]
        ),
        steps.calculate_sequences_per_distinct_category_accuracy(
            ori_seqs_per_top_cat_cnts=real_holders, syn_seqs_per_top_cat_cnts=holders
        ),
    ]
    in_rows = (
        steps.calculate_univariates(*pairs),
        two[~is_next],
        steps.calculate_trivariates(*pairs),
    )
    coherence = np.mean([part["accuracy"].mean() for part in over_time])
    accuracy = np.mean([coherence, *(part["accuracy"].mean() for part in in_rows)])
    return {"accuracy": accuracy, "coherence": coherence}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["TabularARGN", "PAR", "score"])
    parser.add_argument("real")
    parser.add_argument("synthetic", nargs="+", help="written by a generator, and read by score")
    parser.add_argument("--subject", required=True)
    parser.add_argument("--traits", nargs="*", default=[])
    parser.add_argument("--cap", type=int)
    args = parser.parse_args()
    real = pd.read_parquet(args.real)
    if args.job == "score":
        print(json.dumps([score(real, pd.read_parquet(file), args) for file in args.synthetic]))
    else:
        start = time.process_time()
        rows = {"TabularARGN": tabular_argn, "PAR": par}[args.job](real, args)
        seconds = time.process_time() - start
        rows[list(real)].to_parquet(*args.synthetic)
        print(json.dumps({"cpu_seconds": seconds}))
