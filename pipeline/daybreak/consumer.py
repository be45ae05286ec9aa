"""Score rows with a model from the registry. It needs TensorFlow, and neither Spark, Horovod nor a config.

model = load_champion("s3://models/ads")
model.score([{"user": "u1", "item": "i7", "price": 9.5}])
"""

from daybreak.serving.model import Model, champion_version, load_champion

__all__ = ["Model", "champion_version", "load_champion"]
