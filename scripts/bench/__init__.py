"""Times our ops beside their peers in one run, and checks that the answers agree."""
