"""torch.distributed.checkpoint. One job saves, and a job of another size goes on from there."""

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from ranks.shared import assert_close, place, seeded
from ranks.training import cross_entropy, ids, language_model, shard, whole

SAVED_STEPS = 2


class Run:
    """AdamW on a sharded model, or on the CPU with the whole batch."""

    def __init__(self, device):
        self.device, self.model = device, seeded(language_model).to(device)
        self.part, self.parts = place() if device == "tpu" else (0, 1)
        if device == "tpu":
            shard(self.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01, eps=1e-3)

    def train(self, steps):
        """Returns the last loss."""
        for step in steps:
            batch = ids(step).chunk(self.parts)[self.part].to(self.device)
            loss = cross_entropy(self.model(batch), batch)
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return loss.detach()

    def state(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer}

    def load(self, folder):
        dcp.load(state := self.state(), checkpoint_id=folder)
        saved = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(self.model, self.optimizer, **saved)

    def weights(self):
        return [whole(weight).detach() for weight in self.model.parameters()]


def save(folder):
    run = Run("tpu")
    run.train(range(SAVED_STEPS))
    dcp.save(run.state(), checkpoint_id=folder / "plain")
    saving = dcp.async_save(run.state(), checkpoint_id=folder / "async")
    # It must hold the weights of its call, whatever happens meanwhile.
    run.train(range(SAVED_STEPS, SAVED_STEPS + 2))
    saving.result()


def resume(folder, device="tpu"):
    unbroken = Run("cpu")
    unbroken.train(range(SAVED_STEPS + 1))
    for name in ("plain", "async"):
        run = Run(device)
        run.load(folder / name)
        run.train([SAVED_STEPS])
        assert_close(run.weights(), unbroken.weights())
