"""What one step of a run does on the cards."""

import json
import sys

import tensorflow.compat.v1 as tf1

from imgclsmob_tp import Config, train
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from tests.gpu import garbage
from tests.gpu.stand_ins import Copies


class SecondStep(tp.Callback):
    """`graphs` has each device's graph as it runs, and `copies` the copies. The first step also sets things up."""

    def __init__(self, then_stop):
        self._then_stop, self._steps = then_stop, 0

    def _before_run(self, _):
        return tf1.train.SessionRunArgs([], options=tf1.RunOptions(output_partition_graphs=True))

    def _after_run(self, _, values):
        self._steps += 1
        if self._steps == 1:
            self._before = Copies.so_far()
        if self._steps == 2:
            self.copies = Copies.so_far().since(self._before)
            self.library = self.graph.as_graph_def().library
            graphs = values.run_metadata.partition_graphs
            self.graphs = {graph.node[0].device.rpartition("device:")[2]: graph for graph in graphs}

    def _trigger_step(self):
        if self._then_stop and self._steps == 2:
            raise tp.StopTraining

    def op_types(self, device):
        return {node.op for node in self.graphs[device].node}


def second_step(settings, then_stop=False):
    train(Config(**settings), callbacks=[step := SecondStep(then_stop)])
    return step


if __name__ == "__main__":  # takes a recipe and settings as JSON, and prints how many cards ran the step
    garbage.bear(setattr)
    changes = json.loads(sys.argv[1])
    config = Config.from_file(changes.pop("config"), **changes) if "config" in changes else Config(**changes)
    train(config, callbacks=[watched := SecondStep(then_stop=True)])
    print(sum("GPU" in device for device in watched.graphs))
