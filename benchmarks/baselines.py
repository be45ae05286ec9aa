"""What a modeller would try first: logistic regression and LightGBM.

Each picks its settings on the last tenth of the training rows, learns all of them again, and returns the test's scores.
"""

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from benchmarks.datasets import LABEL, Dataset

INVERSE_PENALTIES = (0.03, 0.1, 0.3, 1, 3)
AMOUNT_PENALTIES = (3, 10, 30)
TREES = (("target", 15), ("target", 63), ("categorical", 63))
"""How ids are given to the trees, and their number of leaves."""


def inputs(data: Dataset) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
    """Give the training rows, their labels and the test rows. Each item of a list becomes a column of 0 and 1."""
    rows = pd.concat([*data.days, data.test], ignore_index=True)
    items = [rows[name].str.get_dummies("|").add_prefix(name) for name in data.lists]
    table, cut = pd.concat([rows[data.ids].astype(str), rows[data.numbers], *items], axis=1), -len(data.test)
    return table[:cut], rows[LABEL].to_numpy()[:cut], table[cut:]


def one_hot(data: Dataset) -> tuple[sparse.csr_matrix, np.ndarray, sparse.csr_matrix]:
    """Give the inputs as one-hot ids, and the standardised logarithms of numbers."""
    rows, labels, test = inputs(data)
    logarithm = FunctionTransformer(lambda x: np.sign(x) * np.log1p(abs(x)))
    numbers = make_pipeline(logarithm, SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), data.ids), remainder=numbers)
    return columns.set_params(sparse_threshold=1).fit_transform(rows), labels, columns.transform(test)


def regression(data: Dataset) -> np.ndarray:
    """Fit a logistic regression."""
    matrix, labels, test = one_hot(data)
    cut = len(labels) * 9 // 10

    def fit(inverse_penalty: float, count: int) -> LogisticRegression:
        return LogisticRegression(C=inverse_penalty, solver="newton-cg", tol=1e-5).fit(matrix[:count], labels[:count])

    best = min(INVERSE_PENALTIES, key=lambda each: log_loss(labels[cut:], fit(each, cut).predict_proba(matrix[cut:])))
    return fit(best, len(labels)).predict_proba(test)[:, 1]


def amount_regression(data: Dataset, is_poisson: bool) -> np.ndarray:
    """Fit a linear or a Poisson regression to a label that is an amount."""
    matrix, labels, test = one_hot(data)
    cut, unit = len(labels) * 9 // 10, labels.mean()

    def predict(penalty: float, count: int, rows: sparse.csr_matrix) -> np.ndarray:
        model = PoissonRegressor(alpha=penalty / count, max_iter=2000, tol=1e-5) if is_poisson else Ridge(alpha=penalty)
        return unit * model.fit(matrix[:count], labels[:count] / unit).predict(rows)

    best = min(AMOUNT_PENALTIES, key=lambda each: mean_squared_error(labels[cut:], predict(each, cut, matrix[cut:])))
    return predict(best, len(labels), test)


def boosted_trees(data: Dataset) -> np.ndarray:
    """Fit LightGBM to cross-fitted target encodings of the ids, or to the ids as its own categories."""
    rows, labels, test = inputs(data)
    cut = len(rows) * 9 // 10

    def encoded(how: str, count: int, others: pd.DataFrame) -> tuple[lightgbm.Dataset, np.ndarray]:
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan, min_frequency=5)
        encoder = TargetEncoder(smooth=10.0) if how == "target" else codes
        columns = make_column_transformer((encoder, data.ids), remainder="passthrough")
        np.random.seed(0)  # for the encoder's folds
        matrix = columns.fit_transform(rows[:count], labels[:count])
        categories = list(range(len(data.ids))) if how == "categorical" else []
        return lightgbm.Dataset(matrix, labels[:count], categorical_feature=categories), columns.transform(others)

    def settings(leaves: int) -> dict[str, object]:
        sizes = {"num_leaves": leaves, "min_data_in_leaf": 50, "max_bin": 127}
        return {"objective": "binary", "learning_rate": 0.1, "verbose": -1, "num_threads": 1} | sizes

    def tried(how: str, leaves: int) -> tuple[float, int, str, int]:
        learnt, watched = encoded(how, cut, rows[cut:])
        stopping = [lightgbm.early_stopping(15, verbose=False)]
        valid = [learnt.create_valid(watched, labels[cut:])]
        model = lightgbm.train(settings(leaves), learnt, 500, valid, callbacks=stopping)
        return model.best_score["valid_0"]["binary_logloss"], model.best_iteration, how, leaves

    _, rounds, how, leaves = min(tried(*each) for each in TREES)
    learnt, scored = encoded(how, len(rows), test)
    return lightgbm.train(settings(leaves), learnt, rounds).predict(scored)
