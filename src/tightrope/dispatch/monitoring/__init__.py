"""What stands between a reward and the learner: a guard against wild values, and an alarm for drift."""
