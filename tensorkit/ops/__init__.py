"""The public array functions. Arrays in, arrays out."""
