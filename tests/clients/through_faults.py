"""A Spark job with one shuffle for each fault, whose tasks wait in the middle of it. Usage: FOLDER FAULTS."""

import json
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from operator import add
from pathlib import Path

from pyspark import SparkContext


def hold(folder: Path, fault: int, numbers: Iterator[int]) -> Iterator[tuple[int, int]]:
    with (folder / f"busy-{fault}").open("a") as busy:
        print(os.environ["CONTAINER_ID"], file=busy)
    while folder.exists() and not (folder / f"go-{fault}").exists():
        time.sleep(0.1)
    return ((number % 2, number) for number in numbers)


def main() -> None:
    folder, answers = Path(sys.argv[1]), []
    with SparkContext() as spark:
        for fault in range(int(sys.argv[2])):
            pairs = spark.parallelize(range(100), 2).mapPartitions(partial(hold, folder, fault))
            answers.append(sorted(pairs.reduceByKey(add, 2).values().collect()))
    (folder / "answer.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main()
