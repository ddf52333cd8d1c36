"""Ranks whose Python state differs get one process's result, or all get an error."""

import cProfile
import itertools
import pstats
import threading

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import nn

R, S0, S1 = dist.Replicate(), dist.Shard(0), dist.Shard(1)
LINE, RANK = dist.ProcessMesh([0, 1], ["x"]), dist.get_rank()
MODES = (lambda function: function, dy2st.to_static)
BATCH = np.random.default_rng(0).standard_normal((8, 4)).astype("float32")


def everyones(value):
    gathered = []
    dist.all_gather(gathered, dy2st.to_tensor(np.array(value)))
    return [tensor.tolist() for tensor in gathered]


def refused(words="differ"):
    return pytest.raises((ValueError, RuntimeError), match=words)


def layers(seed=0, dropout=0.0):
    dy2st.seed(seed)
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(dropout), nn.Linear(4, 4), nn.Linear(4, 4))


def rows(batch=BATCH):
    return dist.shard_tensor(batch, LINE, [S0])


def stepper(model, optimizer, compile, scale=1.0, clipped=None):
    @compile
    def step(x):
        loss = (model(x) - 1).square().mean() * scale
        loss.backward()
        if clipped:
            nn.utils.clip_grad_norm_(clipped, 0.3)
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


def adam(parameters, rate=0.05, **settings):
    return dy2st.optimizer.Adam(rate, parameters=parameters, **settings)


def check_a_compiled_step_holds_one_meeting():
    model = dist.shard_layer(layers(), LINE)
    step, x = stepper(model, adam(model.parameters()), dy2st.to_static), rows()
    for _ in range(3):
        step(x)
    with cProfile.Profile() as profile:
        step(x)
    calls = pstats.Stats(profile).stats
    [meetings] = [n for (*_, name), (n, *_) in calls.items() if name == "_enter"]
    assert meetings == 1


def check_parameters_may_be_listed_in_any_order():
    def losses(sharded, compile, stage, grouped):
        model = layers()
        listed = model.parameters()
        listed = listed[2:] + listed[:2] if sharded and RANK else listed
        given = [{"params": [p]} for p in listed] if grouped else listed
        optimizer = adam(given, grad_clip=nn.ClipGradByGlobalNorm(0.2))
        if sharded and stage != "plain":
            dist.shard_layer(model, LINE)
            dist.shard_optimizer(optimizer, stage and stage("x", LINE))
        step = stepper(model, optimizer, compile, clipped=listed)
        return [float(step(rows() if sharded else dy2st.to_tensor(BATCH))) for _ in range(3)]

    stages = ["plain", None, dist.ShardingStage1, dist.ShardingStage3]
    for compile, (stage, grouped) in itertools.product(
        MODES, zip(stages, (0, 1, 0, 1), strict=True)
    ):
        expected = losses(False, MODES[0], stage, grouped)
        assert losses(True, compile, stage, grouped) == pytest.approx(expected, rel=1e-4)


def check_one_rank_may_stage_again_and_keeps_the_common_order():
    model, settings = dist.shard_layer(layers(), LINE), {"label": "first"}
    optimizer = adam(model.parameters()[:: -1 if RANK else 1])
    inner = stepper(model, optimizer, MODES[0])
    step = dy2st.to_static(lambda x: (inner(x), settings["label"]))
    first, _ = step(rows())
    settings["label"] = "second" if RANK else "first"
    second, label = step(rows())

    assert (float(second) < float(first), label) == (True, settings["label"])


def check_state_of_ranks_with_other_orders_is_saved_whole(path):
    def trained(turn):
        model = dist.shard_layer(layers(), LINE)
        listed = model.parameters()
        optimizer = adam(listed[turn:] + listed[:turn])
        dist.shard_optimizer(optimizer, dist.ShardingStage1("x", LINE))
        return model, optimizer, stepper(model, optimizer, MODES[0])

    (model, optimizer, step), (other, resumed, other_step) = trained(2 * RANK), trained(4 - RANK)
    step(rows())
    dist.save_state_dict({"model": model.state_dict(), "state": optimizer.state_dict()}, path)
    dist.load_state_dict({"model": other.state_dict(), "state": resumed.state_dict()}, path)

    assert [float(step(rows())) for _ in range(3)] == [float(other_step(rows())) for _ in range(3)]
    dy2st.save(optimizer.state_dict(), path / "state")
    resumed.set_state_dict(dy2st.load(path / "state"))
    assert [float(step(rows())) for _ in range(3)] == [float(other_step(rows())) for _ in range(3)]


def check_unlike_tensors_are_never_joined():
    for compile in MODES:
        first, second = rows(), rows(BATCH + 1)
        with refused():
            compile(lambda x: x.sum())(second if RANK else first)
        parts = compile(lambda x: (x.tanh(), x.sin()))(first)
        with refused():
            parts[RANK].numpy()
        model = dist.shard_layer(layers(), LINE)

        @compile
        def update(x, model=model):
            model(x).sum().backward()
            with dy2st.no_grad():
                for layer in (model[2], model[3]) if RANK else (model[3], model[2]):
                    layer.weight.subtract_(layer.weight.grad)

        with refused():
            update(first)


def check_explicit_collective_joins_one_parameters_gradients():
    def average(parameters):
        for parameter in parameters:
            dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)

    for compile in MODES:
        model = [layers(), layers()][RANK]  # so that its names differ
        model(dy2st.to_tensor(BATCH + RANK)).sum().backward()
        weights = model.parameters()[::2]
        compile(average)(weights)
        assert everyones(weights[1].grad) == [weights[1].grad.tolist()] * 2
        with refused(r"`\d.weight`"):
            compile(average)(weights[::-1] if RANK else weights)


def check_one_rank_may_have_built_another_model():
    expected = layers().state_dict()
    dy2st.seed(0)
    model = [nn.Sequential(nn.Linear(4, 4)) for _ in range(2)][RANK]
    dy2st.rand([1]) if RANK else None

    assert dist.shard_layer(model, LINE)[0].weight.tolist() == expected["0.weight"].tolist()


def check_one_rank_may_look_at_a_lazy_parameter():
    dy2st.seed(0)
    with dy2st.LazyGuard():
        layer = nn.Linear(4, 4)
    seen = layer.weight.tolist() if RANK else None
    weight = dist.shard_layer(layer, LINE).weight.tolist()

    assert everyones(weight) == [seen or weight] * 2


def check_call_of_one_rank_does_not_put_later_ones_out_of_step():
    x = dist.shard_tensor(BATCH, LINE, [R])
    for _ in range(2):
        if RANK:
            dist.shard_tensor(BATCH, LINE, [R])
        dy2st.seed(0)
        parts = [F.dropout(x) + dist.shard_tensor(BATCH * i, LINE, [R]) for i in range(3)]
        assert everyones(dy2st.stack(parts)) == [dy2st.stack(parts).tolist()] * 2


def check_seeds_that_differ_give_the_first_ranks_weights_and_masks():
    def losses(lay_out, seed, compile, guard):
        with guard():
            model = layers(seed, dropout=0.5)
        x = lay_out(model)
        step, found = stepper(model, adam(model.parameters()), compile), []
        for _ in range(3):
            found.append(float(step(x)))
            if seed:
                dy2st.rand([1])
        return found

    def by_columns(model):
        model[0].weight = dist.shard_tensor(model[0].weight, LINE, [S1])
        model[2].weight = dist.shard_tensor(model[2].weight, LINE, [S0])
        dist.shard_layer(model, LINE)
        return dist.shard_tensor(BATCH, LINE, [R])

    def by_rows(model):
        dist.shard_layer(model, LINE)
        return rows()

    expected = losses(lambda _: dy2st.to_tensor(BATCH), 0, MODES[0], dy2st.enable_grad)
    guards = (dy2st.enable_grad, dy2st.LazyGuard)
    for lay_out, compile, guard in itertools.product((by_columns, by_rows), MODES, guards):
        assert losses(lay_out, RANK, compile, guard) == pytest.approx(expected, rel=1e-4)


def check_every_draw_for_a_replicated_tensor_is_equal():
    draws = [
        F.dropout,
        F.alpha_dropout,
        F.gumbel_softmax,
        lambda x: F.rrelu(-x),
        lambda x: x * dy2st.rand_like(x) + dy2st.randn_like(x) + dy2st.normal(x),
        lambda x: dy2st.bernoulli(x) + x.clone().uniform_() + x.clone().normal_(),
        lambda x: dy2st.multinomial(x, 3) + dy2st.multinomial(x, 3, replacement=True),
        lambda x: dist.dtensor_from_fn(dy2st.rand, LINE, [R], [3]),
    ]
    x = dist.shard_tensor(np.full((4, 8), 0.5, "float32"), LINE, [R])
    for draw, compile in itertools.product(draws, MODES):
        dy2st.seed(0)
        expected = draw(x).numpy()
        dy2st.seed(RANK)
        np.testing.assert_allclose(compile(draw)(x).numpy(), expected, rtol=1e-5)
        own, other = everyones(dy2st.rand([2]))
        assert own != other, "each rank keeps its own generator"
    for initializer in (nn.initializer.Normal(), nn.initializer.Orthogonal()):
        initializer(x)
        assert everyones(x) == [x.tolist()] * 2


def check_replicas_that_differ_are_refused_where_they_are_made():
    dy2st.seed(0)
    own, layer = dy2st.to_tensor(BATCH + RANK), nn.Linear(4, 4)
    for function in (dist.shard_tensor, dist.reshard, dist.dtensor_from_local):
        with refused("replicas"):
            function(own, LINE, [R])
        compiled = dy2st.to_static(lambda x, function=function: function(x, LINE, [R]) * 2)
        with refused("differ in `x`"):
            compiled(own)
        assert RANK or compiled(own).tolist() == (2 * BATCH).tolist()
        dist.barrier()
    with refused("replicas"):
        dist.shard_tensor(own, LINE, [dist.Partial()])
    shared = dist.shard_layer(nn.Linear(4, 4), LINE)
    before = shared.weight.tolist()
    with refused("set_state_dict"):
        shared.set_state_dict({"weight": own[:4], "bias": own[0]})
    with refused("set_value"):
        shared.weight.set_value(own[:4])
    assert shared.weight.tolist() == before
    layer.weight.set_value(own[:4])
    with refused("weight"):
        dist.shard_layer(layer, LINE)


def check_step_on_what_differs_is_refused_before_it_changes_anything():
    def own_weights(model):
        model[0].weight.set_value(model[0].weight + RANK)

    def own_block(model):
        model[0].bias._local_value().detach().fill_(RANK)

    def own_state(optimizer):
        optimizer.state_dict()["param_1.moment1"].set_value(BATCH[RANK] ** 2)

    cases = [
        {"resume": own_state},
        {"rate": 0.1 + RANK},
        {"scale": 2.0 + RANK},
        {"decay": 0.1 * RANK},
        {"x": dy2st.to_tensor(BATCH + RANK)},
        {"change": own_weights},
        {"change": own_weights, "plain": True},
        {"change": own_block},
    ]
    for case, compile in itertools.product(cases, MODES):
        model = layers() if case.get("plain") else dist.shard_layer(layers(), LINE)
        optimizer = adam(model.parameters(), case.get("rate", 0.1), weight_decay=case.get("decay"))
        case.get("change", id)(model)
        case.get("resume", id)(optimizer)
        before = [p.tolist() for p in model.parameters()]
        with refused():
            stepper(model, optimizer, compile, case.get("scale", 1.0))(case.get("x", rows()))
        assert [p.tolist() for p in model.parameters()] == before


def check_difference_is_found_in_mid_training_and_named():
    model = dist.shard_layer(layers(), LINE)
    optimizer = adam(model.parameters())
    step = stepper(model, optimizer, dy2st.to_static)
    step(rows())
    step(rows())
    if RANK:
        model[2].bias.set_value(BATCH[0])
    with refused(r"differ in `model\S*2\S*bias`\."):
        step(rows())


def check_compiled_forward_and_eager_step_are_checked_together():
    model = dist.shard_layer(layers(), LINE)
    step = stepper(dy2st.to_static(model), adam(model.parameters()), MODES[0])
    step(rows())
    with refused():
        step(dy2st.to_tensor(BATCH + RANK))


def check_each_rank_may_augment_its_own_rows():
    for compile in MODES:
        model = dist.shard_layer(layers(), LINE)
        step = stepper(model, adam(model.parameters()), compile)

        @compile
        def noisy_step(x, step=step):
            own = x[:4] + dy2st.randn([4, 4])
            whole = dist.shard_tensor(x, LINE, [S0]) + dy2st.randn([8, 4])
            return step(dist.dtensor_from_local(own, LINE, [S0])) + step(whole)

        dy2st.seed(RANK)
        for _ in range(2):
            batch = dy2st.to_tensor(BATCH) + dy2st.randn([8, 4])
            first, second = everyones(noisy_step(batch) + step(rows(batch)))
            assert first == second


def check_one_rank_may_evaluate_sample_and_swap_weights_alone():
    def losses(compile, interlude):
        model = dist.shard_layer(layers(), LINE)
        step, found = stepper(model, adam(model.parameters()), compile), []
        for _ in range(3):
            found.append(float(step(rows())))
            interlude(model, compile)
        return found

    def alone(model, compile):
        if RANK == 0:
            saved = {key: tensor.clone() for key, tensor in model.state_dict().items()}
            model.set_state_dict({key: np.ones(tensor.shape) for key, tensor in saved.items()})
            prompt = dist.shard_tensor(BATCH, LINE, [R])
            compile(lambda: dy2st.multinomial(F.softmax(model(prompt))))().tolist()
            model.set_state_dict(saved)

    def own_data(model, compile):
        compile(lambda x: model(x).sum())(dy2st.to_tensor(BATCH + RANK)).item()

    def through_numpy(model, compile):
        if RANK == 0 and compile is dy2st.to_static:
            model[0].weight.set_value(model[0].weight.numpy())

    expected = losses(MODES[0], lambda *_: None)
    for compile, interlude in itertools.product(MODES, (alone, own_data, through_numpy)):
        assert losses(compile, interlude) == pytest.approx(expected, rel=1e-4)


def check_work_that_sends_nothing_may_go_in_any_order():
    for compile in MODES:
        model = layers()
        for layer in model[::-1] if RANK else model:
            dist.shard_layer(layer, LINE)
        pairs = [(p, p.detach().clone()) for p in model.parameters()]
        step = stepper(model, adam(model.parameters()), MODES[0])

        @compile
        def averaged_step(x, pairs=pairs, step=step):
            loss = step(x)
            for parameter, average in pairs[::-1] if RANK else pairs:
                average.set_value((average + parameter) / 2)
            return loss, None if RANK else pairs[0][1].abs().max()

        first, second = everyones([averaged_step(rows())[0].item() for _ in range(2)])
        assert first == second


def check_one_rank_may_keep_an_average_of_the_weights_alone():
    for inside in (False, True):
        model = dist.shard_layer(layers(), LINE)
        weight, update = model[0].weight, stepper(model, adam(model.parameters()), MODES[0])
        average, expected = weight.detach().clone(), weight.numpy()

        @dy2st.to_static
        def follow(average=average, weight=weight):
            average.set_value((average + weight) / 2)

        @dy2st.to_static
        def step(x, update=update, follows=inside and not RANK, follow=follow):
            update(x)
            if follows:
                follow()

        for _ in range(3):
            step(rows())
            if not inside and not RANK:
                follow()
            expected = expected if RANK else (expected + weight.numpy()) / 2
        np.testing.assert_allclose(average.numpy(), expected, rtol=1e-5)
        with refused():
            (rows() @ average).sum()


def check_another_thread_may_lay_out_batches():
    made = []
    worker = threading.Thread(target=lambda: made.extend(rows(BATCH + i) for i in range(20)))
    worker.start()
    totals = [float(rows().sum()) for _ in range(20)]
    worker.join()

    assert totals == pytest.approx([BATCH.sum()] * 20)
    assert float(made[2].sum()) == pytest.approx(BATCH.sum() + 64)


def check_pending_sum_is_scaled_as_one_process_scales_it():
    functions = [
        lambda total, k: total * k,
        lambda total, k: total / (1 / k),
        lambda total, k: total * 2.0**127,
        lambda total, k: total / 0.0,
        lambda total, k: total.reshape([1, 2]) @ (k * dy2st.ones([2, 2]) / 4),
        lambda total, k: (total.sum() + 1) * k / 2,
    ]
    x = dy2st.to_tensor([[3.0, 3.0], [-2.5, -2.5]])
    for function, compile in itertools.product(functions, MODES):
        scaled = compile(lambda x, k, function=function: function(x.sum(0), k))
        for k in map(dy2st.to_tensor, (2.0**127, np.inf)):
            np.testing.assert_array_equal(scaled(rows(x), k).numpy(), function(x.sum(0), k).numpy())
    for large in (np.float32([3e38, 1]), np.int8([127, -128]), np.int64([2**63 - 1, -3])):
        average = dist.shard_tensor(large, LINE, [dist.Partial(dist.ReduceType.kRedAvg)])
        assert average.tolist() == large.tolist()


def check_narrow_integers_wrap_in_every_reduction():
    for dtype, size in itertools.product(("int8", "uint8", "int16"), (256, 1 << 16)):
        terms = np.iinfo(dtype).max - np.arange(2 * size).reshape(2, size) % 100
        terms = terms.astype(dtype)
        for name, combine in {"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum}.items():
            x = dy2st.to_tensor(terms[RANK])
            dist.all_reduce(x, getattr(dist.ReduceOp, name))
            np.testing.assert_array_equal(x.numpy(), combine(*terms), strict=True)
        pending = dist.dtensor_from_local(dy2st.to_tensor(terms[RANK]), LINE, [dist.Partial()])
        np.testing.assert_array_equal(dist.reshard(pending, LINE, [S0]).numpy(), np.add(*terms))


def check_last_rank_may_go_on_alone_after_the_others_have_left():
    if RANK == 0:
        assert [dist.shard_tensor([i], LINE, [R]).item() for i in range(3)] == [0, 1, 2]


test_on_two_ranks = on_ranks(2, globals(), {"DY2ST_BACKEND": "interpreter"})
