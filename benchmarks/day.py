"""A whole day, from raw files to a validated model, beside the stock recipe: python -m benchmarks.day [ROWS]"""

from benchmarks.rounds import CHANGED, SQL, SQL_RATIOS, STOCK_CHANGED, STOCK_SQL, Ratio, Side, main

STAGES = ("convert", "encode", "train", "validate")
PAPER, STOCK = Side("Daybreak, the paper's DLRM", STAGES, "daybreak"), Side("Stock", STAGES)
DEFAULT = Side("Daybreak, the default model", STAGES, "default")
TENTH = Side("Daybreak, a tenth of the rows", STAGES, "daybreak", is_tenth=True)
CASES = {
    "day": ([PAPER], [STOCK]),
    "default": ([DEFAULT], []),
    "tenth": ([TENTH], []),
    "sql": ([SQL, CHANGED], [STOCK_SQL, STOCK_CHANGED]),
}
RATIOS = [
    Ratio("Convert and encode, stock to Daybreak", STOCK, PAPER, STAGES[:2]),
    Ratio("The whole day, stock to the paper's DLRM", STOCK, PAPER),
    Ratio("The whole day, stock to the default model", STOCK, DEFAULT),
    Ratio("All the rows to a tenth", PAPER, TENTH),
    *SQL_RATIOS,
]

if __name__ == "__main__":
    main(__doc__, CASES, RATIOS)
