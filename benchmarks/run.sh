#!/usr/bin/env bash
# Runs every benchmark, each in a process of its own, and saves the times in a folder:
#
#   benchmarks/run.sh FOLDER && python benchmarks/report.py FOLDER/*
set -euo pipefail
folder=$(realpath "${1:?name a folder for the results}")
mkdir -p "$folder"
cd "$(dirname "$0")"

for file in bench_*.py; do
    name=${file%.py}
    case $name in
    bench_libraries)
        python "$file" --save "$folder/$name.jsonl"
        python "$file" --gaps --save "$folder/${name}_gaps.jsonl"
        ;;
    bench_runtime) # It measures tensorkit's own OpenMP settings, so PyTorch must not load first.
        TENSORKIT_FIRST=1 pytest -q "$file" --benchmark-quiet --benchmark-json="$folder/$name.json"
        ;;
    *) pytest -q "$file" --benchmark-quiet --benchmark-json="$folder/$name.json" ;;
    esac
done
python sweep.py --save "$folder/sweep.jsonl"
