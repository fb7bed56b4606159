"""The paper's O(N) claim after transpilation, on the named profiles or on all of them.

With --grown, only the circuits that are grown on each chip's coupling map are measured.
"""

import argparse

from qtabq import Device, scaling_report
from qtabq.hardware import load_profile
from qtabq.studies.scaling_families import grown_family

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiles", nargs="*")
    parser.add_argument("--grown", action="store_true")
    args = parser.parse_args()
    if not args.grown:
        print(scaling_report(profiles=args.profiles or None))
    for name in (args.profiles or ["heron"]) if args.grown else ():
        device = Device(load_profile(name))
        report = scaling_report({"grown": grown_family(device=device)}, profiles=device)
        print(report, report.table.to_string(index=False), sep="\n")
