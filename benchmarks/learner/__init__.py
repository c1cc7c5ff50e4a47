"""The learner of `auto`: beside other learners, under drift, on few ratings, and its cost in time."""
