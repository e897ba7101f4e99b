"""The page, in a browser without a network."""

import json

import pytest
from chromium import browser
from invented import record
from lab import flip_byte, wait_until

from snakemake_tee.report import webpage
from snakemake_tee.report.selection import Selection
from snakemake_tee.report.verification import Verification

MARKUP = "<b>x</b>&amp;%{x}$a$"
SCRIPT = "</script><img src=x onerror=alert(1)><!--"
CHARTS = ("comparison", "timeline", "phases", "threads", "memory")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("chromium")) as page:
        yield page


def selection(records, verification):
    return Selection("run 1", verification.judge(records), SCRIPT, verification)


def test_a_real_run_and_then_a_forged_result(lab, page):
    lab.seal("in", "ACGT")
    lab.write(
        "Snakefile",
        """
        rule use:
            input: "in", "copy", "public"
            output: "good", "forged"
            shell: "cp copy good; cp copy forged"
        rule copy:
            input: "in"
            output: "copy"
            shell: "cp in copy"
        rule make:
            output: touch("public")
            shell: "true"
        """,
    )
    lab.run()
    lab.tee("report", "--html", "page.html")
    page.open(lab.project / "page.html")
    assert (page.requests(), page.complaints()) == ([(lab.project / "page.html").as_uri()], [])
    assert page.texts("#protection b") == ["No hardware protected 2 steps under sandbox."]
    assert page.texts("#verdict dd") == ["Holds", "2 steps verified"]
    for chart in CHARTS[1:]:
        assert {"copy", "use"} <= set(page.texts(f"#{chart} .ytick"))
        backends = "sandbox" if chart == "memory" else "sandbox, public"
        assert page.texts(f"#{chart} .gtitle") == [f"{backends} (no hardware protection)"]
        assert len(page.texts(f"#{chart} .point")) >= 2

    flip_byte(lab.project / "forged", 100)
    rows = json.loads(lab.tee("report", "--json", "--html", "page.html"))
    states = {row["rule"]: row["verification"] for row in rows}
    assert states == {"make": "public", "copy": "verified", "use": "unverified"}
    text = (lab.project / "page.html").read_text()
    assert '<dd class="bad">Fails</dd>' in text
    assert "<li>forged or damaged: forged: no authentic receipt" in text


def test_names_stay_text_and_a_long_run_can_be_searched(page, tmp_path):
    odd = record(MARKUP, 5000, sample=SCRIPT, backend="gramine-sgx", epc_mib=512, hardware_protected=True)
    attested = record("attested", backend="gramine-sgx")
    many = [record(f"rule{n % 45}", 1 + n / 10, sample=f"s{n}") for n in range(90)]
    shown = selection([odd, attested, *many], Verification(problems=[SCRIPT], verified={attested.id: None}))
    (tmp_path / "page.html").write_text(webpage.render(shown, shown, [], None))
    page.open(tmp_path / "page.html")

    assert page.texts("h1, #verification li") == [SCRIPT, SCRIPT]
    assert page.texts("#protection b") == [
        "No hardware protected 90 steps under sandbox.",
        "Hardware protection is not verified for 1 step under gramine-sgx.",
        "Hardware protected 1 step under gramine-sgx.",
    ]
    for chart in CHARTS:
        labels = page.texts(f"#{chart} .ytick")
        assert labels[0].split(" · ")[0] == MARKUP and len(labels) <= 41
        assert "sandbox (no hardware protection)" in page.texts(f"#{chart} .gtitle")[0]
    assert "EPC" in page.texts("#memory .legendtext")
    page.point_at("#timeline .barlayer .trace:nth-child(2) .point path")
    assert wait_until(lambda: page.texts("#timeline .hovertext"), 20)[0].startswith(
        f"{MARKUP} sample={SCRIPT}"
    )

    assert page.texts("#steps tbody td")[:2] == [MARKUP, f"sample={SCRIPT}"]
    page.click("#steps .controls button:last-child")
    assert page.texts("#steps [role=status]") == ["26 to 50 of 92"]
    page.click("#steps input")
    page.send("Input.insertText", text="RULE44 sandbox")
    page.click(f"#steps th:nth-child({page.texts('#steps th').index('total') + 1}) button")
    assert page.texts("#steps td:nth-child(2)") == ["sample=s89", "sample=s44"]
    assert (len(page.requests()), page.complaints(), page.texts("img")) == (1, [], [])
