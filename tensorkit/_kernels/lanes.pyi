import numpy as np

libm: dict[str, np.ufunc]

def report_float_errors(name: bytes, errors: int) -> None: ...
