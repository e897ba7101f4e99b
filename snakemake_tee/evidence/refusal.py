"""The checks on a quote, and the error that names the one that failed."""

from enum import StrEnum

from snakemake_tee.core.errors import TeeError


class Check(StrEnum):
    FORMAT = "format"
    ROOT = "root of trust"
    FRESHNESS = "fresh collateral"
    COLLATERAL = "authentic collateral"
    REVOCATION = "revocation"
    QUOTING_ENCLAVE = "quoting enclave"
    SIGNATURE = "signature"
    TCB_STATUS = "TCB status"
    ADVISORIES = "advisories"
    PLATFORM = "platform flags"
    DEBUG = "debug flag"
    ATTRIBUTES = "attributes"
    MEASUREMENT = "MRENCLAVE"
    REPORT_DATA = "report data"


class QuoteRefused(TeeError):
    def __init__(self, check: Check, detail: str, advice: str, setting: str | None = None) -> None:
        governed = (
            f"`attestation.{setting}` in tee.yaml governs this." if setting else "No setting waives this."
        )
        super().__init__(f"the quote failed the check `{check}`: {detail}", f"{advice} {governed}")
        self.check = check
        self.setting = setting
