"""TabularARGN and SDV's PAR on a table of histories, and mostlyai-qa's scores of any sample.

Like `external_peers`, this imports nothing of qtabq and runs in that script's environment, with
`mostlyai-qa==1.10.*` and `sdv` added. Tables are Parquet files, and it prints one line of JSON.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd


def halves(
    table: pd.DataFrame, args: argparse.Namespace
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the rows, and the subjects' traits as a table of their own if there are any."""
    traits = table.drop_duplicates(args.subject)[[args.subject, *args.traits]]
    return table.drop(columns=args.traits), traits if args.traits else None


def tabular_argn(table: pd.DataFrame, args: argparse.Namespace) -> pd.DataFrame:
    from mostlyai.engine import TabularARGN

    (rows, traits), key = halves(table, args), args.subject
    options = {"random_state": 0, "max_training_time": args.minutes}
    if traits is None:
        model = TabularARGN(tgt_context_key=key, **options).fit(rows)
        return model.sample(n_samples=table[key].nunique())
    made = TabularARGN(tgt_primary_key=key, **options).fit(traits).sample(n_samples=len(traits))
    model = TabularARGN(tgt_context_key=key, ctx_data=traits, ctx_primary_key=key, **options)
    return model.fit(rows).sample(ctx_data=made)[list(rows)].merge(made, on=key)


def par(table: pd.DataFrame, args: argparse.Namespace) -> pd.DataFrame:
    from sdv.metadata import Metadata
    from sdv.sequential import PARSynthesizer

    metadata = Metadata.detect_from_dataframe(table, infer_keys=None)
    for name in table.select_dtypes("object"):
        metadata.update_column(name, sdtype="categorical")
    metadata.update_column(args.subject, sdtype="id")
    metadata.set_sequence_key(args.subject)
    model = PARSynthesizer(metadata, context_columns=args.traits)
    model.fit(table)
    return model.sample(table[args.subject].nunique())


def score(
    real: pd.DataFrame, synthetic: pd.DataFrame, args: argparse.Namespace
) -> dict[str, float]:
    from mostlyai import qa

    qa.set_random_state(0)
    (real_rows, real_traits), (rows, traits) = halves(real, args), halves(synthetic, args)
    with tempfile.TemporaryDirectory() as folder:
        accuracy = qa.report(
            syn_tgt_data=rows,
            trn_tgt_data=real_rows,
            syn_ctx_data=traits,
            trn_ctx_data=real_traits,
            ctx_primary_key=args.subject if args.traits else None,
            tgt_context_key=args.subject,
            report_path=Path(folder, "report.html"),
            max_sample_size_embeddings=100,  # they serve only measures that are not used here
        )[1].accuracy
    return {"accuracy": accuracy.overall, "coherence": accuracy.coherence}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["TabularARGN", "PAR", "score"])
    parser.add_argument("real")
    parser.add_argument("synthetic", help="written by a generator, and read by score")
    parser.add_argument("--subject", required=True)
    parser.add_argument("--traits", nargs="*", default=[])
    parser.add_argument("--minutes", type=float, default=14_400, help="TabularARGN's limit")
    args = parser.parse_args()
    real = pd.read_parquet(args.real)
    if args.job == "score":
        print(json.dumps(score(real, pd.read_parquet(args.synthetic), args)))
    else:
        start = time.process_time()
        rows = {"TabularARGN": tabular_argn, "PAR": par}[args.job](real, args)
        seconds = time.process_time() - start
        rows[list(real)].to_parquet(args.synthetic)
        print(json.dumps({"cpu_seconds": seconds}))
