"""Where a step runs, and what it copies."""

import json
import subprocess
import sys

import pytest
import tensorflow as tf

from imgclsmob_tp.config.recipes import recipe_names
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.training.engine.optim import gradients
from tests.cli.test_recipes import NETWORK_FOR, few_steps
from tests.engine.support import LARGE, RECIPE
from tests.gpu.on_stand_ins.watching import second_step
from tests.gpu.stand_ins import events
from tests.model_zoo.test_families import SMALLEST, suited
from tests.support import finish, metrics

INPUT_PIPELINE = {"FIFOQueueV2", "QueueDequeueV2", "_Send", "_Recv", "_Retval"}
TYPES = {"fp32": tf.float32, "fp16": tf.float16, "bf16": tf.bfloat16}
SIDE, BATCH = 64, 4
slow = pytest.mark.slow


def check_placement(step, towers):
    assert set(step.graphs) == {"CPU:0", *(f"GPU:{index}" for index in range(towers))}
    assert step.op_types("CPU:0") <= INPUT_PIPELINE
    # Beside the images, which cross once and as uint8, there are only labels and a few numbers.
    assert 1 <= step.copies.bytes_to_cards / (towers * BATCH * SIDE * SIDE * 3) < 1.05
    assert step.copies.bytes_from_cards < 200 * towers


@pytest.mark.parametrize(
    ("trainer", "precision", "xla"),
    [
        ("ps", "fp32", False),
        ("ps", "fp16", True),
        pytest.param("ps", "fp16", False, marks=slow),
        pytest.param("ps", "bf16", False, marks=slow),
        pytest.param("ps", "bf16", True, marks=slow),
        pytest.param("replicated", "fp32", True, marks=slow),
        pytest.param("replicated", "fp16", False, marks=slow),
        pytest.param("replicated", "bf16", True, marks=slow),
    ],
)
def test_an_epoch(trainer, precision, xla, brief, capsys):
    settings = brief(trainer=trainer, precision=precision, xla=xla, input_size=SIDE)
    step = second_step(settings)
    check_placement(step, towers=2)
    assert [(row["step"], row["val_samples"]) for row in metrics(settings["save_dir"])] == [(6, 23)]
    assert ("PartitionedCall" in step.op_types("GPU:1")) == xla
    functions = [node for each in step.library.function for node in each.node_def]
    convolutions = [node for node in (*step.graphs["GPU:1"].node, *functions) if node.op == "Conv2D"]
    assert {tf.as_dtype(node.attr["T"].type) for node in convolutions} == {TYPES[precision]}
    assert ("Conv2D" in step.op_types("GPU:1")) != xla
    assert ("--xla avoids that" in capsys.readouterr().out) == (precision != "fp32" and not xla)
    if trainer == "ps":
        assert step.copies.on_cards <= 10  # a pack each way for weights and for gradients, and a few numbers


def waited_for(graph, name):
    return {node.name for node in tf.compat.v1.graph_util.extract_sub_graph(graph, [name]).node} - {name}


def test_replicas_launch_nccl_in_one_order(brief, monkeypatch, capsys):
    monkeypatch.setattr(gradients, "BUCKET_BYTES", 100)
    monkeypatch.setattr(machine, "cores", lambda: 1)
    monkeypatch.setenv("STAND_IN_EVENTS", "events")
    settings = brief(trainer="replicated", all_reduce="nccl", precision="auto", input_size=SIDE)
    step = second_step(settings, then_stop=True)
    check_placement(step, towers=2)
    for rank in (0, 1):
        # The last layer's bucket is first, in each of the two steps.
        assert [values for own, values in events("events", "all-reduce") if own == rank] == 2 * [27, 592, 232]
        graph = step.graphs[f"GPU:{rank}"]
        names = {node.name for node in graph.node if node.op == "CollectiveReduceV2"}
        assert sorted(len(names & waited_for(graph, name)) for name in names) == [0, 1, 2]
    printed = capsys.readouterr()
    assert "bfloat16" in printed.out
    assert "--xla avoids that" in printed.out
    assert "only 1 core to load images for 2 GPUs" in printed.err


@pytest.mark.parametrize("more", [{}, pytest.param({"xla": True, "precision": "bf16"}, marks=slow)], ids=str)
def test_a_teacher_stays_on_each_card(more, brief, reference):
    step = second_step(brief(teacher=reference(), input_size=SIDE, **more), then_stop=True)
    check_placement(step, towers=2)
    assert step.copies.on_cards <= 10


@pytest.mark.parametrize(
    "more",
    [
        {"trainer": "replicated"},
        pytest.param({"precision": "fp16"}, marks=slow),
        pytest.param({"trainer": "replicated", "precision": "bf16", "xla": True}, marks=slow),
    ],
    ids=str,
)
def test_muon_is_shared_out_and_blocks_are_recomputed_on_the_cards(more, brief):
    step = second_step(brief(**LARGE, **more, input_size=SIDE), then_stop=True)
    assert not step.op_types("CPU:0") & {"Conv2D", "MatMul", "VarHandleOp"}
    assert step.copies.bytes_from_cards < 1000
    on_cards = [step.graphs[f"GPU:{index}"].node for index in (0, 1)]
    orthogonalising = [[node for node in own if node.op == "MatMul" and "tower" not in node.name] for own in on_cards]
    fewer, most = sorted(map(len, orthogonalising))
    assert most == 2 * fewer > 0  # of three matrices
    if not more.get("xla"):
        assert all(sum(node.op == "Conv2D" for node in own) == 5 + 2 for own in on_cards)


@slow
@pytest.mark.parametrize("xla", [False, True])
def test_attention_on_many_tokens_stays_on_the_card(xla):
    settings = {"model": "vit_tiny_patch16_224", "fake_data": True, "input_size": 384, "batch_size": 1, "num_gpus": 1}
    step = second_step(settings | {"precision": "bf16", "xla": xla, "grad_checkpointing": True}, then_stop=True)
    assert not step.op_types("CPU:0") & {"BatchMatMulV2", "Softmax", "GatherV2", "TensorListSetItem"}


@slow
def test_a_whole_recipe_with_accumulation(brief):
    # Under --train-sizes some shapes are computed on the card, where they would be garbage.
    settings = brief(**RECIPE | {"train_sizes": None}, accum_steps=2, deterministic=False)
    step = second_step(settings)
    assert len(metrics(settings["save_dir"])) == 1
    # Mixing draws its few numbers there.
    assert not step.op_types("CPU:0") & {"Conv2D", "MatMul", "VarHandleOp"}
    assert step.copies.bytes_from_cards < 1000


@slow
@pytest.mark.parametrize(
    "more", [{}, {"precision": "fp16", "optimizer_name": "adamw", "ema": 0.9, "clip_grad": 1}], ids=str
)
def test_resnet50_on_eight_cards_makes_few_copies(more):
    settings = {"model": "resnet50", "fake_data": True, "input_size": SIDE, "batch_size": BATCH, "num_gpus": 8}
    step = second_step(settings | more, then_stop=True)
    print(step.copies)
    assert step.op_types("CPU:0") <= INPUT_PIPELINE
    assert step.copies.on_cards <= 400


@slow
@pytest.mark.parametrize("name", SMALLEST.values())
def test_each_family_takes_a_step(name):
    side, _ = suited(name, (SIDE, SIDE))
    settings = {"model": name, "fake_data": True, "input_size": side, "batch_size": BATCH, "num_gpus": 1}
    step = second_step(settings | {"precision": "bf16", "num_classes": 2}, then_stop=True)
    assert step.op_types("CPU:0") <= INPUT_PIPELINE


def test_deterministic_xla_has_a_gradient_for_max_pooling():
    """In a process of its own, since determinism lasts."""
    settings = {"model": "resnet10", "fake_data": True, "input_size": 32, "batch_size": 2, "num_gpus": 1}
    take_two_steps(settings | {"xla": True, "deterministic": True})


@slow
@pytest.mark.parametrize(
    "flags", [{}, {"deterministic": True}, {"grad_checkpointing": True, "trainer": "replicated"}], ids=str
)
@pytest.mark.parametrize("name", recipe_names())
def test_each_recipe_takes_steps_on_its_own_network(name, flags, colours):
    settings = few_steps(name, colours) | {"batch_size": 2, "global_batch": 4, "num_gpus": 2, "use_pretrained": False}
    # Under --train-sizes some shapes are computed on the card, where they would be garbage.
    settings |= {"input_size": 56, "train_sizes": None} | NETWORK_FOR.get(name, {})
    take_two_steps(settings | flags | ({"xla": True} if flags.get("deterministic") else {}))


def take_two_steps(settings):
    line = [
        sys.executable,
        "-m",
        "tests.gpu.on_stand_ins.watching",
        json.dumps(settings | {"device": "gpu"}, default=str),
    ]
    assert (
        int(finish(subprocess.Popen(line, stdout=-1, stderr=-1, text=True)).stdout.split()[-1]) == settings["num_gpus"]
    )


def test_training_uses_tensor_float_32_and_scoring_does_not(brief, reference, cli, monkeypatch):
    plain, tensor_float = (0,), (3,)  # cuBLAS's math modes
    settings = brief(num_gpus=1, batch_size=7, head_hidden=13)
    monkeypatch.setenv("STAND_IN_EVENTS", "training")
    second_step(settings)
    monkeypatch.setenv("STAND_IN_EVENTS", "scoring")
    scored = {name: settings[name] for name in ("data_dir", "model_code", "num_data_workers", "device")}
    # The run's own weights are whatever lay in memory, since no kernel writes them, and may not be finite.
    cli("eval", scored | {"resume": reference(), "batch_size": 11})
    assert (events("training", "product")[0], events("training", "product")[-1]) == (tensor_float, plain)
    assert set(events("scoring", "product")) == {plain}
