import litert_export
import torch
from ai_edge_litert.interpreter import Interpreter


@torch.no_grad()
def outputs(model, pictures):
    return model(pictures.to(next(model.parameters()).device)).cpu()


def test_the_interpreter_gives_the_outputs_of_the_device_and_the_cpu(tmp_path):
    model, path = litert_export.train("tpu"), str(tmp_path / "model.tflite")
    pictures, labels = litert_export.draw(20)
    on_the_device = outputs(model, pictures)
    litert_export.export(model, path)

    run = Interpreter(path).get_signature_runner()
    got = torch.cat([torch.tensor(run(args_0=x.numpy())["output_0"]) for x in pictures.split(1)])
    torch.testing.assert_close(got, on_the_device, rtol=1e-4, atol=1e-4)
    on_the_cpu = outputs(litert_export.train("cpu"), pictures)
    torch.testing.assert_close(got, on_the_cpu, rtol=1e-3, atol=1e-3)
    assert got.argmax(1).equal(labels)
