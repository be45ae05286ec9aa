"""The steps of benchmarks.day that need no training, beside stock Spark: python -m benchmarks.convert [ROWS]"""

from benchmarks.rounds import CHANGED, SQL, SQL_RATIOS, STOCK_CHANGED, STOCK_SQL, Ratio, Side, main

STAGES = ("convert", "encode")
OURS, STOCK = Side("Daybreak", STAGES, "daybreak"), Side("Stock", STAGES)
CASES = {"encode": ([OURS], [STOCK]), "sql": ([SQL, CHANGED], [STOCK_SQL, STOCK_CHANGED])}
RATIOS = [
    Ratio("Convert, stock to Daybreak", STOCK, OURS, STAGES[:1]),
    Ratio("Convert and encode, stock to Daybreak", STOCK, OURS),
    *SQL_RATIOS,
]

if __name__ == "__main__":
    main(__doc__, CASES, RATIOS)
