"""Models written as someone would who has read nothing about what compiles.

Each is a `loss(weights, data)`, entered with a function that draws weights and several data.
"""

MODELS = {}


def model(example):
    def enter(loss):
        MODELS[loss.__name__] = loss, example
        return loss

    return enter
