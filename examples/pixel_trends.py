"""Map the trend, and the latest anomaly, at every pixel of a monthly time series.

The series is synthetic, and chunked by year as files of observations often are. It runs on a
cluster of two local processes, or on the Dask scheduler at ``--scheduler``, whose workers need
tensorkit too.
"""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

import tensorkit as tk

try:
    import dask.array as da
    import xarray as xr
    from distributed import Client, LocalCluster
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError('this example needs: pip install ".[dask,examples,xarray]"') from error

YEARS = 30


def observations(size: int) -> tuple[xr.DataArray, xr.DataArray]:
    """Temperatures with seasons, noise and gaps, and the trend per year that they were given."""
    lat = xr.DataArray(np.linspace(-80, 80, size // 2), dims="lat")
    lon = xr.DataArray(np.linspace(-180, 180, size), dims="lon")
    years = xr.DataArray(np.arange(12 * YEARS) / 12, dims="time")
    rng = da.random.default_rng(0)
    shape, chunks = (years.size, lat.size, lon.size), (12, 128, 128)
    noise = xr.DataArray(
        rng.standard_normal(shape, chunks=chunks),
        {"time": 1995 + years, "lat": lat, "lon": lon},
        ("time", "lat", "lon"),
    )
    trend = 0.01 + 0.04 * (lat / 80) ** 3 + 0.015 * np.sin(lon / 30) * np.cos(lat / 25)
    years = years.chunk(12)
    series = 0.4 * noise + trend * years + lat / 8 * np.sin(2 * np.pi * years)
    return series.where(rng.random(shape, chunks=chunks) > 0.02), trend


def trend_and_anomaly(series: np.ndarray) -> tuple[float, float]:
    """For one pixel: the slope per year without the seasons, and the last year's departure."""
    by_year = series.reshape(-1, 12)
    yearly = np.nanmean(by_year - np.nanmean(by_year, axis=0), axis=1)
    years = np.arange(len(yearly)) - (len(yearly) - 1) / 2
    return (years @ yearly) / (years @ years), yearly[-1] / yearly.std()


def save_map(maps: xr.Dataset, path: str) -> None:
    figure = Figure(figsize=(8, 7), layout="constrained")
    for axes, values in zip(figure.subplots(2), maps.values(), strict=True):
        values.plot(ax=axes, center=0)
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scheduler", help="the address of a Dask scheduler")
    parser.add_argument("--size", type=int, default=256, help="pixels from west to east")
    parser.add_argument("--output", default="pixel_trends.png")
    args = parser.parse_args(argv)

    temperature, true_trend = observations(args.size)
    trend, anomaly = tk.map_lanes(trend_and_anomaly, temperature, axis="time")
    with ExitStack() as stack:
        cluster = args.scheduler or stack.enter_context(
            LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        )
        stack.enter_context(Client(cluster))
        maps = xr.Dataset({"trend (K a year)": trend, "latest anomaly (sigma)": anomaly}).compute()
    save_map(maps, args.output)
    error = float(abs(maps["trend (K a year)"] - true_trend).mean())
    print(f"Saved {args.output}. The trends are off by {error:.4f} K a year on average.")
    return error


if __name__ == "__main__":
    main()
