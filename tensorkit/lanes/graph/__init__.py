"""What a lane function is recorded as: nodes, and the primitive steps that they take."""
