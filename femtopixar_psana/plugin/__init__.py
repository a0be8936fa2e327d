"""For event loops that are not ours: psana scripts and smalldata_tools producers."""
