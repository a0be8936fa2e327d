"""Picks the shots whose two pulses are about equally strong.

python balanced_pairs.py RESULT [SMALL_DATA.h5]
"""

import sys

import numpy as np

import femtopixar_psana as fp

result = fp.load(sys.argv[1])
if sys.argv[2:]:  # then row i belongs to row i of that file
    result = result.joined(sys.argv[2])

ratio, error = result["pulse_ratio"], result["pulse_ratio_err"]
balanced = (result["pulse_count"] == 2) & (ratio > 0.8) & (ratio < 1.25) & (error < 0.2)
print(f"{balanced.sum()} balanced pairs in {len(balanced)} events")
print(f"median delay: {np.median(result['delay_fs'][balanced]):.1f} {result.units['delay_fs']}")
print("first timestamps:", *result["timestamp"][balanced][:3])
