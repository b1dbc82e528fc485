"""Programs that the tests launch. A framework is slow to start, so each runs many scenarios."""
