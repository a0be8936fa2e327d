"""The two baselines that the paper compares itself with."""
