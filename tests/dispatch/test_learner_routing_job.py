"""Ten models, a hard budget, a floor for each, and late feedback."""

import numpy as np

from benchmarks import routing_job as job


def test_auto_ties_with_the_hand_written_router_and_meets_every_limit():
    """Neither has a lead that stands out from the noise, so this bounds how far behind `auto` can be."""
    leads = []
    for seed in range(8):
        requests = job.draw_requests(seed)
        ours, theirs = (
            job.score(requests, router(requests, seed)) for router in (job.auto, job.hand_written)
        )
        assert ours.rounds_over == 0
        assert ours.smallest_share >= job.FLOOR
        assert ours.mean_reward > 0.5  # The budget buys 0.44 with no use of the context.
        leads.append(ours.mean_reward - theirs.mean_reward)
    standard_error = np.std(leads, ddof=1) / np.sqrt(len(leads))
    assert np.mean(leads) - 2 * standard_error > -0.01
