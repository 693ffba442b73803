"""The simulators, experts and demonstrations that benchmarks and tests share."""
