"""Score rows with a model from the registry. It needs TensorFlow, and neither Spark, Horovod nor a config.

model = load_champion("s3://models/ads")
model.score([{"user": "u1", "item": "i7", "price": 9.5}])
model.score({"item": ["i7", "i8"], "price": [9.5, 20]}, context={"user": "u1"})
model.predict([{"user": "u1", "item": "i7", "price": 9.5}])  # score, and each task's prediction
"""

from daybreak.serving.model import Model, champion_version, load_champion, load_version
from daybreak.serving.pyfunc import load_pyfunc

__all__ = ["Model", "champion_version", "load_champion", "load_version"]

_load_pyfunc = load_pyfunc  # a model in MLflow names this module, and MLflow looks for this name
