"""`torch.tpu.distributed`. As a program, it prints the variables that `set_tpu_launch_env` sets."""

from torch_tpu._distributed.launch import launch_variables, set_tpu_launch_env
from torch_tpu._distributed.lockstep import spmd_safe
from torch_tpu._distributed.meshes import topology_aware_mesh

__all__ = ["set_tpu_launch_env", "spmd_safe", "topology_aware_mesh"]

# They tune one-sided transfers in Google's TorchTPU. There are none here, so they change nothing.
window_num_stripes = 1
window_stripe_chunk_mb = 1

if __name__ == "__main__":
    for _name, _value in launch_variables().items():
        print(f'{_name}="{_value}"')
