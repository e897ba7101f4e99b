"""Usage: mint_quote.py AUTHORITY VARIANT MRENCLAVE REPORT_DATA. Plays a processor under a test root."""

import sys

from minting import Authority

folder, variant, mrenclave, report_data = sys.argv[1:]
options = {"debug": True} if variant == "debug" else {"platform": variant}
sys.stdout.buffer.write(
    Authority(folder).quote(bytes.fromhex(mrenclave), bytes.fromhex(report_data), **options)
)
