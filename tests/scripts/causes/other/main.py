"""It has the base name of the script."""


def call(layer, x):
    return layer(x)
