"""Only a passed check says that hardware protected a step."""

import time
from dataclasses import replace

import pytest
from minting import Authority

from snakemake_tee.backends import registry
from snakemake_tee.core.attestation_policy import AttestationPolicy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.evidence import assurance, verifier
from snakemake_tee.evidence.assurance import Assurance
from snakemake_tee.evidence.collateral_source import CollateralSource
from snakemake_tee.protocol.messages import Evidence

EVIDENCE = Evidence(version=1, nonce="11" * 32, encryption_key="22" * 32, signing_key="33" * 32, quote=None)


@pytest.fixture
def check(tmp_path):
    authority = Authority(tmp_path)
    policy = AttestationPolicy.model_validate(authority.settings)
    quote = authority.quote(bytes(32), EVIDENCE.report_data)
    evidence, collateral = (
        EVIDENCE.model_copy(update={"quote": quote.hex()}),
        CollateralSource(policy).get(quote),
    )

    def check(backend, mrenclave=bytes(32)):
        expected = registry.recorded(backend).measurement(mrenclave)
        return assurance.attested(evidence, expected, collateral, policy, int(time.time()))

    return check


@pytest.fixture
def as_if_by_intel(monkeypatch):
    """No quote for our report data can lead to Intel's root without SGX. Every other check still runs."""

    def verify(*arguments, real=verifier.verify_quote, **options):
        return replace(real(*arguments, **options), intel_root=True)

    monkeypatch.setattr(verifier, "verify_quote", verify)


def test_the_default_is_nothing_and_no_argument_makes_it_more():
    assert not Assurance().hardware and not Assurance("").hardware
    with pytest.raises(TypeError):
        Assurance("", hardware=True)


def test_a_test_root_protects_nothing(check):
    found = check("gramine-sgx")
    assert found.quote and not found.hardware and "test root" in found.weakness


def test_intels_root_protects_only_a_backend_whose_quote_proves_its_code(check, as_if_by_intel):
    protected = check("gramine-sgx")
    assert protected.hardware and not replace(protected).hardware
    for backend in ("occlum-sgx", "sandbox", "from-a-later-release"):
        assert not check(backend).hardware and "does not prove which code ran" in check(backend).weakness
    with pytest.raises(TeeError, match="MRENCLAVE"):
        check("gramine-sgx", b"1" * 32)
