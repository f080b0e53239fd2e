"""What every operation shares: argument handling, options, threads and routing."""
