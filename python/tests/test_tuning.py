"""PyTorch's calls read the tuning cache. A device reads it only once, so each case is a process."""

import json
import subprocess

import pytest
from conftest import wavefill_command
from processes import run_python

CALLS = {
    "cpu": "wavefill.grouped_mm([a], [b])[0]",
    "ocl": "a @ b",
}
PROGRAM = """
    import sys, torch, wavefill
    assert wavefill.last_plan_source() is None
    for k in 48, 47:
        x, y = (torch.randint(-2, 3, shape).float() for shape in [(40, k), (k, 32)])
        a, b = x.to({device!r}), y.to({device!r})
        assert torch.equal(({call}).cpu(), x @ y)
        print(wavefill.last_plan_source(), end=" ", file=sys.stderr)
    print(wavefill.tuning_status({device!r}), file=sys.stderr)
"""


@pytest.mark.parametrize("device", CALLS)
def test_a_call_uses_the_cache_and_is_right_whatever_it_holds(
    device, tmp_path, request
):
    if device == "ocl":
        request.getfixturevalue("ocl")
    suite, cache = tmp_path / "one.csv", tmp_path / "wavefill/tuning.json"
    suite.write_text("m,n,k\n40,32,48\n")
    flags = ["--device", {"ocl": "opencl:0"}.get(device, device), "--tuning", cache]
    subprocess.run([wavefill_command(), "tune", suite, *flags], check=True)

    def printed(variable=""):
        program = PROGRAM.format(device=device, call=CALLS[device])
        return run_python(
            program, WAVEFILL_TUNING=variable, XDG_CACHE_HOME=str(tmp_path)
        )

    assert f"tuned default the tuning cache {cache} has 1 tuned launch" in printed()
    assert "default default WAVEFILL_TUNING turns" in printed("off")

    stored = json.loads(cache.read_text())
    stored["devices"][0]["calibration"] = {"cpu_gemm.f32": {}, "core": {}}
    other = tmp_path / "other.json"
    other.write_text(json.dumps(stored))
    assert "tuned calibrated" in printed(str(other))

    cache.write_text(cache.read_text()[:50])
    assert f"default default the tuning cache {cache} is damaged" in printed()
