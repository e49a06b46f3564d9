"""One analysis, from its settings to its result.

`analysis.Analysis` is the public interface. `stages.run_stages` lists the stages of a run in their order.
"""
