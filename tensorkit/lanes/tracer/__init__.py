"""Call a lane function once, on stand-ins, and record what it does without letting it act."""
