"""A job with many inputs. benchmarks/scale.py runs a real joint call."""

import resource

from needs import needs


@needs("machine", resource.getrlimit(resource.RLIMIT_NOFILE)[1] >= 2048, "too few files may be open")
def test_a_tool_under_gramine_holds_more_files_open_than_the_default_limits_allow(gramine_lab):
    lab, numbers = gramine_lab, [str(number) for number in range(70)]
    for number in numbers:
        lab.write(number, f"{number}\n", lab.raw)
    lab.tee("seal", lab.raw, "data")
    lab.rule(f"paste {'{input} ' * 16} > out", inputs=[f"data/{number}" for number in numbers])
    lab.prefix = ["prlimit", "--nofile=64:"]
    lab.run()
    assert lab.unseal("out").decode().split() == numbers * 16
