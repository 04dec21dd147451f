"""Actuator models and a walking policy: untrained, but of the form that the tasks load."""

from pathlib import Path

import torch


class _Actuator(torch.nn.Module):
    """A PD controller, plus a small term that depends on the recurrent state."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(2, 8, num_layers=2, batch_first=True)

    def forward(
        self, inputs: torch.Tensor, state: tuple[torch.Tensor, torch.Tensor]
    ) -> tuple[torch.Tensor, tuple[torch.Tensor, torch.Tensor]]:
        memory, state = self.lstm(inputs, state)
        return 150 * inputs[:, 0, 0] - 3 * inputs[:, 0, 1] + memory[:, 0, 0], state


class _HistoryActuator(torch.nn.Module):
    """A PD controller, plus a small term that depends on the last three errors and speeds."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(6, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        torque: torch.Tensor = self.linear(inputs) - 25 * inputs[:, :1] - 0.5 * inputs[:, 3:4]
        return torque


def _policy() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(48, 12), torch.nn.Tanh(), torch.nn.Linear(12, 12))


#: Each network, and the size of its weights. The policy's are small, so that the robot stays up.
_NETWORKS = {
    "IsaacLab/ActuatorNets/ANYbotics/anydrive_3_lstm_jit.pt": (_Actuator, 0.35),
    "IsaacLab/ActuatorNets/Unitree/unitree_go1.pt": (_HistoryActuator, 0.05),
    "IsaacLab/Policies/ANYmal-C/Blind/policy.pt": (_policy, 0.05),
}


def write_networks(folder: Path) -> None:
    if not hasattr(torch.jit, "script"):
        return  # A torch that cannot write TorchScript cannot load it either.
    generator = torch.Generator().manual_seed(0)
    for name, (build, bound) in _NETWORKS.items():
        with torch.device("meta"):  # Anywhere else, building draws from the global generator.
            network = build()
        network.to_empty(device="cpu").requires_grad_(False)
        for weights in network.parameters():
            weights.uniform_(-bound, bound, generator=generator)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        torch.jit.script(network).save(str(folder / name))
