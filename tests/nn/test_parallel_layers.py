"""Layers on a sharded batch, `DataParallel` and `SyncBatchNorm`."""

import copy
from pathlib import Path

import numpy as np
import pytest
from nn_checks import MODES, trained

import dy2st
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def test_layers_keep_a_sharded_batch_sharded_and_give_one_process_answer(launch):
    script = Path(__file__).with_name("sharded_layers.py")

    assert launch(2, script, env={"DY2ST_BACKEND": "interpreter"}).returncode == 0


@pytest.mark.parametrize("mode", MODES)
def test_in_one_process_data_parallel_and_sync_batch_norm_change_nothing(mode):
    plain, x = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1D(2, 0.5)), dy2st.randn([4, 3])
    wrapped = dy2st.DataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)))

    expected, found = (trained(mode, layer, x).state_dict() for layer in (plain, wrapped))

    assert isinstance(wrapped._layers[1], nn.SyncBatchNorm) and list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name])


def test_on_two_ranks_a_sharded_batch_trains_alike_and_separate_ones_are_refused(launch):
    assert launch(2, Path(__file__).with_name("sharded_policy.py")).returncode == 0
