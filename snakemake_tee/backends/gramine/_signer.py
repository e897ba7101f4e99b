"""Runs under Gramine's own Python, which can be older than ours, and never inside this package.

Usage: measure|sign MANIFEST LIBPAL. `sign` reads a PEM key from standard input. The result is on standard
output.
"""

import datetime
import sys


def main() -> None:
    from graminelibos import sgx_sign  # type: ignore[import-not-found]

    action, manifest, libpal = sys.argv[1:]
    if action == "measure":
        result = sgx_sign.get_mrenclave_and_manifest(manifest, libpal)[0]
    else:
        sigstruct = sgx_sign.get_tbssigstruct(manifest, datetime.date.today(), libpal)
        sigstruct.sign(sgx_sign.sign_with_private_key_from_pem_file, sys.stdin.buffer)
        result = sigstruct.to_bytes()
    sys.stdout.buffer.write(result)


if __name__ == "__main__":
    main()
