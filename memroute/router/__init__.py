"""From a message about to be answered to its context: candidates, ranking, packing and explanation."""
