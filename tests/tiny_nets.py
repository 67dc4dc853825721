"""Networks that train in a moment. Commands load this file with --model-code."""

import model_zoo
from model_zoo import layers


@model_zoo.register("tiny", input_size=16)
def tiny(net, x):
    for index in range(2):
        x = layers.conv(net / f"conv{index}", x, 8, 3, stride=2)
        x = layers.relu(layers.batch_norm(net / f"bn{index}", x))
    return layers.dropout(net / "dropout", layers.global_avg_pool(x), 0.2)


@model_zoo.register("residual", input_size=16)
def residual(net, x):
    x = layers.relu(layers.batch_norm(net / "bn", layers.conv(net / "conv", x, 8, 3, stride=2)))
    for unit in (net / "unit1", net / "unit2"):
        x += layers.drop_path(unit, layers.batch_norm(unit / "bn", layers.conv(unit / "conv", x, 8, 1)))
    return x


@model_zoo.register("staged", input_size=16)
def staged(net, x):
    """Its second stage sees only means of the first, and so no texture."""
    x = net.mark_stage(0, layers.conv(net / "conv1", x, 8, 3))
    return net.mark_stage(1, layers.conv(net / "conv2", layers.avg_pool(x, 4, 4), 8, 1))


@model_zoo.register("plain", input_size=16)
def plain(net, x):
    return layers.relu(layers.conv(net / "conv", x, 8, 3, stride=2, bias=True))


@model_zoo.register("four_units", input_size=16)
def four_units(net, x):
    x = layers.relu(layers.batch_norm(net / "bn", layers.conv(net / "conv", x, 8, 3, stride=2)))
    for unit in (net / f"unit{number}" for number in range(1, 5)):
        x += layers.drop_path(unit, layers.relu(layers.batch_norm(unit / "bn", layers.conv(unit / "conv", x, 8, 3))))
    return x
