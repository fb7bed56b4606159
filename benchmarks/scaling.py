"""The paper's O(N) claim after transpilation, on the named profiles or on all of them."""

import sys

from qtabq import scaling_report

if __name__ == "__main__":
    print(scaling_report(profiles=sys.argv[1:] or None))
