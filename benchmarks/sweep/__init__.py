"""Jobs that are drawn at random; `run_sweep.py` times them."""
