"""The usual ways to build a webhook inbox in Python, each as fast as it can fairly be made.

`python -m bench.baselines.NAME migrate|serve|work SETUP` runs one, with `Setup` as JSON.
"""
