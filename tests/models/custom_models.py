"""Models as users might write them, and get them wrong."""

import keras
from keras import layers, ops

from daybreak.embeddings import DistributedEmbeddings, keras_inputs


def plain(schema):
    """Keras's own layers alone, on some of the features, ending in a probability."""
    rows = {each.name: each.rows for each in schema.tables}
    user, price = keras.Input((), name="user", dtype="int32"), keras.Input((1,), name="price")
    tags = keras.Input((None,), name="tags", dtype="int32")
    listed = ops.sum(layers.Embedding(rows["tags"], 2)(tags) * ops.cast(tags > 0, "float32")[..., None], axis=1)
    hidden = ops.concatenate([layers.Embedding(rows["user"], 4)(user), listed, layers.BatchNormalization()(price)], 1)
    head = layers.Dense(1, activation="sigmoid", kernel_regularizer=keras.regularizers.L2(1e-4))
    return keras.Model([user, price, tags], head(layers.Dropout(0.1)(hidden)))


class Subclassed(keras.Model):
    def __init__(self, schema, calls=1, outputs=1, l2=0.0):
        super().__init__()
        self.table, self.count = DistributedEmbeddings(schema, 3), calls
        self.head = layers.Dense(outputs, kernel_regularizer=keras.regularizers.L2(l2))

    def call(self, features):
        vectors = [ops.sum(self.table(features, training=True), axis=1) for _ in range(self.count)]
        return self.head(ops.concatenate([*vectors, features["price"], features["price__missing"]], 1))


def named(schema):
    """A logit for each task, and one to spare."""
    inputs = keras_inputs(schema)
    hidden = layers.Flatten()(DistributedEmbeddings(schema, 4)(inputs))
    return keras.Model(inputs, {name: layers.Dense(1)(hidden) for name in ("watch", "click", "spare")})


def with_towers(schema, tasks):
    inputs = keras_inputs(schema)
    hidden = layers.Dense(8, "relu")(layers.Flatten()(DistributedEmbeddings(schema, 4)(inputs)))
    towers = {name: keras.Sequential([layers.Dense(4, "tanh"), layers.Dense(1)], name=name) for name in tasks}
    return keras.Model(inputs, {name: tower(hidden) for name, tower in towers.items()})


def penalised(schema):
    return Subclassed(schema, l2=10.0)


def twice(schema):
    return Subclassed(schema, calls=2)


def unused(schema):
    return Subclassed(schema, calls=0)


def wide(schema):
    return Subclassed(schema, outputs=2)


def stranger(schema):
    age = keras.Input((1,), name="age")
    return keras.Model(age, layers.Dense(1)(age))


def no_model(schema):
    return keras_inputs(schema)


def broken(schema):
    raise KeyError("planted")


def constrained(schema):
    """Its one weight would be negative, and it ends in a reshaped probability."""
    price = keras.Input((1,), name="price")
    head = layers.Dense(1, "sigmoid", use_bias=False, kernel_initializer="ones", kernel_constraint="non_neg")
    return keras.Model(price, layers.Flatten()(head(price))[:, 0])


def two_layers(schema):
    """The second layer is narrower, and has only the users."""
    features, users = keras_inputs(schema), schema.model_copy(update={"inputs": (schema.single[0],)})
    vectors = [DistributedEmbeddings(schema, 3)(features), DistributedEmbeddings(users, 1)(features)]
    return keras.Model(features, layers.Dense(1)(ops.concatenate([layers.Flatten()(each) for each in vectors], 1)))


def own_ids(schema):
    """It halves the users' rows before it looks them up."""
    features = keras_inputs(schema)
    vectors = DistributedEmbeddings(schema, 3)(features | {"user": features["user"] // 2})
    return keras.Model(features, layers.Dense(1)(layers.Flatten()(vectors)))
