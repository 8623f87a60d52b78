"""From a message about to be answered to its context: trigger, ranking, packing and explanation."""
