"""The compiled step: the laid-out problem, the policy contract, the hard guard and pacing."""
