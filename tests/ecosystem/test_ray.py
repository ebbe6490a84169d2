"""Ray Train on a local cluster that declares TPUs. Run it through `make test-ray`."""

import os
import signal

import pytest
import ray
import ray_train
import torch


@pytest.fixture
def cluster():
    ray.init(
        num_cpus=4, resources={"TPU": 4}, include_dashboard=False, object_store_memory=200 << 20
    )
    yield
    ray.shutdown()


def trained_on_the_cpu():
    layers, optimizer = ray_train.network()
    batch = ray_train.examples()
    for _ in range(ray_train.EPOCHS):
        torch.nn.functional.mse_loss(layers(batch["x"]), batch["y"]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return layers.state_dict()


def test_a_killed_worker_resumes_and_ends_with_the_cpus_weights(cluster, tmp_path):
    log = tmp_path / "epochs"

    def work_and_die_once():
        report, is_first_life = ray.train.report, ray.train.get_checkpoint() is None

        def report_or_die(metrics, checkpoint):
            if ray.train.get_context().get_world_rank() == 1:
                with log.open("a") as file:
                    print(metrics["epoch"], torch.distributed.get_backend(), file=file)
                if is_first_life and metrics["epoch"] == 3:
                    # This waits until the controller has them.
                    assert len(ray.train.get_all_reported_checkpoints()) == 2
                    os.kill(os.getpid(), signal.SIGKILL)
            report(metrics, checkpoint)

        ray.train.report = report_or_die
        ray_train.work()

    result = ray_train.fit(work_and_die_once, str(tmp_path), workers=2)

    assert log.read_text().splitlines() == [f"{epoch} tpu_dist" for epoch in (1, 2, 3, 3, 4)]
    assert result.metrics["device"].startswith("tpu")
    with result.checkpoint.as_directory() as folder:
        _, weights, _ = torch.load(f"{folder}/state.pt", map_location="cpu")
    torch.testing.assert_close(weights, trained_on_the_cpu())
