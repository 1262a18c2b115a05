"""A library, as the `.dist-info` beside it says."""


def fit(model, x):
    return model.training_step(x)


def predict(layer, x):
    return layer(x)


def wait(driver):
    driver.fake_synchronize(1)
