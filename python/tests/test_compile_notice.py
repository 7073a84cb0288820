"""The line that a process prints when it has been compiling for long. A limit of zero stands in for ten seconds."""

import pytest
from processes import run_python

pytestmark = pytest.mark.usefixtures("ocl")


def test_it_comes_once_and_says_where_the_kernels_are_cached(tmp_path):
    code = """
        import os, sys, torch, wavefill.ocl
        x = torch.ones(3).to("ocl")
        for limit, call in (("soon", x.neg), ("off", x.neg), ("1e6", x.abs), ("0", x.exp), ("0", x.sqrt)):
            os.environ["WAVEFILL_COMPILE_NOTICE"] = limit
            try:
                call()
            except RuntimeError as error:
                print(error, file=sys.stderr)
            print(limit, file=sys.stderr, flush=True)
    """
    error, *before, notice, fourth, fifth = run_python(
        code, WAVEFILL_OPENCL_CACHE=str(tmp_path)
    ).splitlines()
    assert (
        "WAVEFILL_COMPILE_NOTICE is `soon`, and not off or a number of seconds" in error
    )
    assert [*before, fourth, fifth] == ["soon", "off", "1e6", "0", "0"]
    assert notice.startswith("wavefill: compiling OpenCL kernels for ")
    assert f"cached in {tmp_path} for the next run" in notice and any(
        tmp_path.iterdir()
    )


def test_it_does_not_promise_a_cache_that_cannot_be_written():
    code = "import torch, wavefill.ocl; torch.ones(3).to('ocl').neg()"
    said = run_python(
        code, WAVEFILL_COMPILE_NOTICE="0", WAVEFILL_OPENCL_CACHE=f"{__file__}/cache"
    )
    assert "cannot be written" in said and "cached in" not in said
