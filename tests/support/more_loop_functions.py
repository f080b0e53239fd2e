"""More lane functions with loops and branches, one for each way of writing them. Model-written."""

import functools
import heapq
import itertools
import math
import statistics

import numpy as np

EDGES = [-1.0, 0.0, 0.5, 2.0]
TAPS = np.array([0.25, 0.5, 0.25])
STEP = np.array([[1.0, 1.0], [0.0, 1.0]])


def events(v):
    found, start = [], None
    for i, x in enumerate(v):
        if x > 0.5 and start is None:
            start = i
        elif x <= 0.5 and start is not None:
            found.append((start, i))
            start = None
    return len(found), max((stop - start for start, stop in found), default=0)


def state_machine(v):
    state, changes = "flat", 0
    for x in v:
        new = "up" if x > 1 else "down" if x < -1 else state
        changes += new != state
        state = new
    return changes + (state == "up")


def clamp(x, low, high):
    if x < low:
        return low
    if x > high:
        return high
    return x


def calls_a_helper(v):
    level = 0.0
    for x in v:
        level = clamp(level + x, -2.0, 2.0)
    return level


def appends_every_time(v):
    out = []
    for x in v:
        out.append(x if x > 0 else 0)
    return np.array(out)


def rolling_mean(v):
    out = np.full(len(v), np.nan)
    for i in range(4, len(v)):
        out[i] = v[i - 4 : i + 1].mean()
    return out


def growing_window(v):
    out = np.zeros(len(v))
    for i in range(len(v)):
        out[i] = v[max(0, i - 3) : i + 1].max() - out[max(0, i - 2) : i].sum() / 9
    return out


def edit_distance(v):
    a, b = v[:20] > 0, v[20:] > 0
    before = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        row = np.zeros(len(b) + 1, int)
        row[0] = i
        for j in range(1, len(b) + 1):
            row[j] = min(before[j] + 1, row[j - 1] + 1, before[j - 1] + (a[i - 1] != b[j - 1]))
        before = row
    return before[-1]


def longest_rise(v):
    best = [1] * len(v)
    for i in range(len(v)):
        for j in range(i):
            if v[j] < v[i] and best[j] + 1 > best[i]:
                best[i] = best[j] + 1
    return max(best)


def rows_of_a_table(v):
    table = np.zeros((len(v), 3))
    for i in range(1, len(v)):
        row = table[i]
        row[:] = table[i - 1] * 0.5
        table[i][i % 3] += v[i]
    return table[-1]


def histogram(v):
    counts = np.zeros(len(EDGES) + 1, int)
    for x in v:
        k = 0
        while k < len(EDGES) and x >= EDGES[k]:
            k += 1
        counts[k] += 1
    return counts


def bisection(v):
    low, high = 0.0, 10.0
    for _ in range(60):
        middle = (low + high) / 2
        if middle**3 > abs(v[0]):
            high = middle
        else:
            low = middle
        if high - low < 1e-9:
            break
    return middle


def binary_search(v):
    ordered, low, high = np.sort(v), 0, len(v)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < 0:
            low = middle + 1
        else:
            high = middle
    return low


def stack(v):
    spans, waiting = np.zeros(len(v), int), []
    for i, x in enumerate(v):
        while waiting and v[waiting[-1]] <= x:
            waiting.pop()
        spans[i] = i - waiting[-1] if waiting else i + 1
        waiting.append(i)
    return spans


def running_median(v):
    window, out = [], []
    for x in v:
        window.append(x)
        if len(window) > 3:
            window.pop(0)
        out.append(sorted(window)[len(window) // 2])
    return out


def runs_that_restart(v):
    means, run = [], []
    for x in v:
        if x > 0:
            run.append(x)
        elif run:
            means.append(sum(run) / len(run))
            run = []
    return np.mean(means) if means else np.nan


def two_means(v):
    low, high = v.min(), v.max()
    for _ in range(20):
        upper = abs(v - high) < abs(v - low)
        new = v[~upper].mean(), v[upper].mean()
        if new == (low, high):
            break
        low, high = new
    return low, high


def drawdown(v):
    peaks = itertools.accumulate(v, max)
    return max(peak - x for peak, x in zip(peaks, v))


def crossings(v):
    return sum(1 for a, b in itertools.pairwise(v) if a * b < 0)


def first_above(v):
    return next((i for i, x in enumerate(v) if x > 2), -1)


def own_generator(v):
    def rises():
        for before, after in zip(v, v[1:]):
            if after > before:
                yield after - before

    return functools.reduce(lambda total, rise: 0.9 * total + rise, rises(), 0.0)


def keeps_a_dict(v):
    store = {"snow": 0.0, "melt": 0.0}
    for x in v.tolist():
        if x < 0:
            store["snow"] -= x
        else:
            melt = min(store["snow"], x)
            store["snow"] -= melt
            store["melt"] += melt
    return store["melt"]


def uses_nonlocal(v):
    count = 0

    def note(x):
        nonlocal count
        if x > 0:
            count += 1

    for x in reversed(v):
        note(x)
    return count


def skips_the_first(v):
    items = iter(v)
    before, turns = next(items), 0
    for x in items:
        turns += x > before
        before = x
    return turns


def pairs(v):
    return sum(a > b for a, b in itertools.combinations(v, 2))


def sizes_of_groups(v):
    return max(sum(1 for _ in group) for _, group in itertools.groupby(v, lambda x: x > 0))


def fills_what_is_kept(v):
    v = v[v > -1]
    out = np.zeros(len(v))
    out[0] = v[0]
    for i in range(1, len(v)):
        out[i] = 0.5 * out[i - 1] + v[i]
    return out.max()


def small_vectors(v):
    state = np.zeros(2)
    for x in v:
        state = state * 0.9 + np.array([x, 1.0])
        if state[0] > 2:
            state[0] = 0
    return state


def tracks_with_matrices(v):
    state = np.zeros(2)
    for x in v:
        state = STEP @ state
        state = state + np.array([0.5, 0.1]) * (x - state[0])
    return state


def filters_by_hand(v):
    return np.array([v[i : i + 3] @ TAPS for i in range(len(v) - 2)])


def converges_by_a_norm(v):
    point = v / np.linalg.norm(v)
    for _ in range(50):
        moved = 0.5 * point + 0.1 * np.sign(point) * np.dot(point - 1, point + 1) / len(v)
        if np.linalg.norm(moved - point) < 1e-3:
            break
        point = moved
    return point


def loud_windows(v):
    return sum(1 for i in range(len(v) - 8) if v[i : i + 8] @ v[i + 1 : i + 9] > 1)


def digits(v):
    n, total = int(abs(v[0]) * 1e6), 0
    while n:
        n, digit = divmod(n, 10)
        total += digit
    return total


def greatest_divisor(v):
    a, b = int(abs(v[0]) * 999), int(abs(v[1]) * 999)
    while b:
        a, b = b, a % b
    return a


def log_likelihood(v):
    variance, total = 1.0, 0.0
    for x in v:
        total -= 0.5 * (math.log(variance) + x**2 / variance)
        variance = 0.1 + 0.2 * x**2 + (0.7 if x < 0 else 0.6) * variance
    return total + np.exp(-variance)


def bubble_sort(v):
    items, swapped = list(v[:10]), True
    while swapped:
        swapped = False
        for i in range(len(items) - 1):
            if items[i] > items[i + 1]:
                items[i], items[i + 1] = items[i + 1], items[i]
                swapped = True
    return items


def statistics_of_a_list(v):
    gains = [x for x in v if x > -1]
    return np.median(gains), np.std(gains), statistics.fmean(gains), heapq.nlargest(2, v)[1]


def position_of_the_best(v):
    return max(range(1, len(v)), key=lambda i: v[i] - v[i - 1])


def recursive(v):
    def halvings(x):
        return 0 if x < 1 else 1 + halvings(x / 2)

    return sum(halvings(x) for x in v[:20])


FUNCTIONS = [
    each
    for each in list(globals().values())
    if getattr(each, "__module__", "") == __name__ and each is not clamp
]
