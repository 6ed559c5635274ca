from rs_plugins.inference.model import Model


def calibrated(model: Model, dataset: object, team: object) -> Model:
    return model
