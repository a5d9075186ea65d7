"""The safeguards of the GaitLU-1M paper's section 7: checking what a dataset holds, opting out, and sealing."""
