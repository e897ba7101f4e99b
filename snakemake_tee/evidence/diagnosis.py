"""Names the check behind a refusal by dcap-qvl, which says the same of every bad certificate chain.

This runs only after a refusal, so it chooses words and never accepts anything.
"""

from contextlib import suppress
from hashlib import sha384

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from snakemake_tee.evidence.collateral import Collateral
from snakemake_tee.evidence.quote import CERTIFICATE_ERRORS, Check, Platform, QuoteRefused

_INTEL_ROOT_KEY = (
    "46e403bd34f05a3f2817ab9badcaacc7ffc98e0f261008cd30dae936cace18d5dcf58eef31463613de1570d516200993"
)
_FETCH = "Fetch the collateral again."
_UPDATE = "Ask the site to update the node's firmware and SGX software."
_FORGED = "The quote was altered or forged."

# The first entry whose text is in dcap-qvl's message applies.
_MESSAGES = (
    ("Debug mode is enabled", Check.DEBUG, "the host can read a debug enclave", "Sign it without debug."),
    ("invalid: Revoked", Check.REVOCATION, "the platform's TCB level is revoked", _UPDATE),
    ("No matching TCB level", Check.TCB_STATUS, "the platform is older than every known TCB level", _UPDATE),
    ("invalid for tcb_info", Check.COLLATERAL, "the TCB info's signature is wrong", _FETCH),
    (
        "invalid for qe_identity",
        Check.COLLATERAL,
        "the quoting enclave identity's signature is wrong",
        _FETCH,
    ),
    ("CRL", Check.COLLATERAL, "a revocation list is not authentic", _FETCH),
    (
        "invalid for qe_report",
        Check.SIGNATURE,
        "the platform did not sign the quoting enclave's report",
        _FORGED,
    ),
    ("QE report hash", Check.SIGNATURE, "the quoting enclave did not vouch for the signing key", _FORGED),
    ("ISV enclave report", Check.SIGNATURE, "the enclave's report does not match its signature", _FORGED),
    ("QE ", Check.QUOTING_ENCLAVE, "it is not from a quoting enclave that Intel recognises ({})", _UPDATE),
    ("certificate chain", Check.ROOT, "a certificate or revocation list does not lead to the root", _FORGED),
)


def explain(
    error: ValueError, platform: Platform, collateral: Collateral, test_root: x509.Certificate | None, at: int
) -> QuoteRefused:
    message = ascii(str(error).removeprefix("Verification failed: ")[:200])[1:-1]
    if "CRL" in message or "certificate chain" in message:
        with suppress(*CERTIFICATE_ERRORS, KeyError, UnsupportedAlgorithm):
            if refusal := _certificate_problem(platform, collateral, test_root, at):
                return refusal
    for text, check, detail, advice in _MESSAGES:
        if text in message:
            return QuoteRefused(check, detail.format(message), advice)
    return QuoteRefused(Check.SIGNATURE, message, "The quote or its collateral is damaged.")


def _key_id(certificate: x509.Certificate) -> str:
    return sha384(
        certificate.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    ).hexdigest()


def _certificate_problem(
    platform: Platform, collateral: Collateral, test_root: x509.Certificate | None, at: int
) -> QuoteRefused | None:
    if _key_id(platform.root) != (_key_id(test_root) if test_root else _INTEL_ROOT_KEY):
        return QuoteRefused(
            Check.ROOT,
            "its certificates do not lead to " + ("the test root" if test_root else "Intel's root"),
            "Only Intel's root shows real hardware; a test root replaces it.",
            "insecure_test_root",
        )
    held = collateral.contents
    for signer in held.signers:
        try:
            signer.verify_directly_issued_by(platform.root)
        except (ValueError, InvalidSignature):
            return QuoteRefused(Check.COLLATERAL, "the root did not issue the collateral's signer", _FETCH)
    for name, certificate, revoked in (
        ("the platform's certificate", platform.certificate, held.pck_crl),
        ("the platform's certificate authority", platform.authority, held.root_crl),
        *(("the collateral's signer", signer, held.root_crl) for signer in held.signers),
    ):
        if revoked.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None:
            return QuoteRefused(
                Check.REVOCATION, f"{name} is revoked", "Use another node, and tell the site."
            )
        if (
            not certificate.not_valid_before_utc.timestamp()
            <= at
            <= certificate.not_valid_after_utc.timestamp()
        ):
            return QuoteRefused(Check.ROOT, f"{name} is not valid at that time", "Ask the site to renew it.")
    return None
