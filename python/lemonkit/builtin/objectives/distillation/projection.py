"""The linear layer between a student's outputs and its targets, which is dropped after training."""

import torch
from torch import Tensor, nn


class Projection(nn.Module):
    """A linear layer that starts from a ridge regression, so that no step is spent on a random layer's gradients."""

    input_scale: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)
        # Backbones' outputs differ in scale a hundredfold, and one learning rate must suit all.
        self.register_buffer("input_scale", torch.ones(()))

    def forward(self, inputs: Tensor) -> Tensor:
        """Project the last dimension."""
        outputs: Tensor = self.layer(inputs / self.input_scale)
        return outputs

    def fit(self, inputs: Tensor, targets: Tensor, penalty: float) -> None:
        """Solve the ridge regression of rows of targets on rows of inputs. `penalty` is relative to their variance."""
        input_mean = inputs.mean(0)
        target_mean = targets.mean(0)
        deviation = inputs.var(0, correction=0).mean().sqrt()
        magnitude = input_mean.square().mean().sqrt()
        # Identical frames have no deviation.
        self.input_scale.copy_(deviation.clamp(min=1e-2 * magnitude + 1e-12))

        centred = (inputs - input_mean) / self.input_scale
        covariance = centred.T @ centred / len(inputs)
        covariance.diagonal().add_(penalty)
        weight = torch.linalg.solve(covariance, centred.T @ (targets - target_mean) / len(inputs))
        self.layer.weight.copy_(weight.T)
        self.layer.bias.copy_(target_mean - (input_mean / self.input_scale) @ weight)
