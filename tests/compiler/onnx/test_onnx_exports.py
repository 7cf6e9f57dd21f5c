"""Fine-tuning what torch.onnx.export writes by default."""

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from onnx_harness import random, tape

TRAINER = """
import optim
import "model.onnx" as net
opt = optim.SGD(net, lr = 0.1)
export fn train_step(x: f32[2, 5, 8]) -> (loss) {
  loss = mean(square(net(x)))
  opt.step(grad(loss, net))
}
export fn predict(x: f32[2, 5, 8]) -> (y) { y = net(x) }
"""


class Model(torch.nn.Module):
    """It has parameters of one element, and unless it is plain, a buffer and a constant mask."""

    def __init__(self, plain):
        super().__init__()
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
        self.head, self.gain, self.plain = torch.nn.Linear(8, 1), torch.nn.Parameter(torch.ones(1)), plain
        self.register_buffer("positions", torch.randn(5, 8))
        # The exporter merges tensors that are equal.
        for parameter in self.parameters():
            parameter.data += torch.randn_like(parameter) / 10

    def forward(self, x):
        if self.plain:
            return self.head(self.layer(x * self.gain))
        return self.head(self.layer((x + self.positions) * self.gain, torch.full((5, 5), -2.0).triu(1)))


@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_step_changes_only_what_pytorch_trains(tmp_path, monkeypatch, has_metadata):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    model, x = Model(plain=not has_metadata).eval(), torch.from_numpy(random(2, 5, 8))
    exported = torch.onnx.export(model, (x,), verbose=False).model_proto
    if not has_metadata:
        exported.graph.ClearField("value_info")
    onnx.save(exported, "model.onnx")
    (tmp_path / "trainer.tl").write_text(TRAINER)
    np.save("x.npy", x)
    tape("compile", "trainer.tl", "-o", "t.tape")
    tape(*"train t.tape -i x.npy --batch 2 --epochs 1 --checkpoint t.safetensors --device cpu".split())
    tape(*"run t.tape predict -i x.npy --weights t.safetensors -o y.npy --device cpu".split())

    model(x).square().mean().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    np.testing.assert_allclose(np.load("y.npy"), model(x).detach(), atol=1e-5)
    np.testing.assert_allclose(
        safetensors.numpy.load_file("t.safetensors")["gain"], model.gain.detach(), 1e-5
    )
