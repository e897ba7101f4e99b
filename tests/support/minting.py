"""A stand-in for Intel, whose quotes pass the production verifier under `insecure_test_root`."""

import json
import struct
import time
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

DAY = 86400
FMSPC = "00AA11BB22CC"
ADVISORY = "INTEL-SA-00615"
QE_SIGNER = sha256(b"test quoting enclave").digest()
INTEL_VENDOR = bytes.fromhex("939a7233f79c4ca9940a0db3957f0607")
TCB_LEVELS = {9: "UpToDate", 7: "SWHardeningNeeded", 5: "OutOfDate", 3: "Revoked"}
QE_LEVELS = {8: "UpToDate", 7: "ConfigurationNeeded", 6: "OutOfDate", 4: "Revoked"}
FLAGS = ("dynamic_platform", "cached_keys", "smt")
# The security version of each platform. The certificate of `revoked` is on the revocation list.
PLATFORMS = {"current": 9, "revoked": 9, "hardening": 7, "outdated": 5, "revoked_tcb": 3, "ancient": 1}
PLATFORMS |= dict.fromkeys(FLAGS, 9)
_SGX_OID = bytes.fromhex("2a864886f84d010d01")


def _der(tag, *parts):
    body = b"".join(parts)
    size = len(body)
    length = (
        bytes([size]) if size < 128 else bytes([0x81, size]) if size < 256 else b"\x82" + size.to_bytes(2)
    )
    return bytes([tag]) + length + body


def _entry(arcs, tag, *value):
    return _der(0x30, _der(6, _SGX_OID, bytes(arcs)), _der(tag, *value))


def _sgx_extension(platform):
    svn = bytes([PLATFORMS[platform]])
    flags = (_entry([7, n], 1, b"\xff" if flag == platform else b"\0") for n, flag in enumerate(FLAGS, 1))
    value = _der(
        0x30,
        _entry([1], 4, bytes(16)),
        _entry([2], 0x30, _entry([2, 17], 2, svn), _entry([2, 18], 4, svn * 16)),
        _entry([3], 4, bytes(2)),
        _entry([4], 4, bytes.fromhex(FMSPC)),
        _entry([5], 10, b"\1"),
        _entry([7], 0x30, *flags),
    )
    return x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.840.113741.1.13.1"), value)


def _name(role):
    title = "PCK Platform CA" if role == "ca" else role
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"Insecure test {title}")])


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def _sign(key, data):
    r, s = utils.decode_dss_signature(key.sign(data, ec.ECDSA(hashes.SHA256())))
    return r.to_bytes(32) + s.to_bytes(32)


def _report(miscselect, flags, xfrm, mrenclave, signer, product, svn, data):
    layout = "<16xI28xQQ32s32x32s96xHH60x64s"
    return struct.pack(layout, miscselect, flags, xfrm, mrenclave, signer, product, svn, data)


@cache
def _private_key(text):
    return serialization.load_pem_private_key(text.encode(), None)


class Authority:
    """Creates itself in `folder`, or loads what is there. Anyone may read its keys."""

    def __init__(self, folder):
        self.folder = Path(folder).absolute()
        self.root_path = self.folder / "root.pem"
        self.collateral_folder = self.folder / "collateral"
        state = self.folder / "authority.json"
        if state.exists():
            self._roles = json.loads(state.read_text())
            return
        self._roles = {}
        for role in ("root", "ca", "signer", "attestation", *PLATFORMS):
            self._issue(role)
        for made in (self.folder, self.collateral_folder):
            made.mkdir(parents=True, exist_ok=True)
            made.chmod(made.stat().st_mode | 0o755)
        for path, text in (
            (self.root_path, self._chain("root")),
            (self.collateral_folder / "test.json", self.collateral()),
            (state, json.dumps(self._roles)),
        ):
            path.write_text(text)
            path.chmod(0o644)

    @property
    def settings(self):
        """The `attestation:` section that trusts this authority."""
        return {"collateral_folder": str(self.collateral_folder), "insecure_test_root": str(self.root_path)}

    def quote(
        self,
        mrenclave,
        report_data,
        debug=False,
        platform="current",
        *,
        flags=0x5,
        xfrm=0xE7,
        miscselect=1,
        qe_signer=QE_SIGNER,
        qe_svn=8,
        qe_flags=0x15,
    ):
        assert (len(mrenclave), len(report_data)) == (32, 64)
        key = self._key("attestation")
        point = key.public_key().public_numbers()
        public, authentication = point.x.to_bytes(32) + point.y.to_bytes(32), bytes(range(32))
        signed = struct.pack("<HHIHH16s20x", 3, 2, 0, qe_svn, PLATFORMS[platform], INTEL_VENDOR)
        signed += _report(miscselect, flags | 2 * debug, xfrm, mrenclave, bytes(32), 0, 0, report_data)
        vouched = sha256(public + authentication).digest()
        qe_report = _report(0, qe_flags, 0xE7, bytes(32), qe_signer, 1, qe_svn, vouched)
        chain = self._chain(platform, "ca", "root").encode() + b"\0"
        proof = _sign(key, signed) + public + qe_report + _sign(self._key(platform), qe_report)
        proof += struct.pack("<H32sHI", 32, authentication, 5, len(chain)) + chain
        return signed + struct.pack("<I", len(proof)) + proof

    def collateral(
        self, issued=None, *, revoked=("revoked",), fmspc=FMSPC, tcb_signer="signer", qe_signer="signer"
    ):
        """JSON text, valid for 30 days from `issued`, which is an hour ago unless given."""
        issued = int(time.time()) - 3600 if issued is None else issued
        common = {
            "issueDate": f"{_time(issued):%FT%TZ}",
            "nextUpdate": f"{_time(issued + 30 * DAY):%FT%TZ}",
            "tcbEvaluationDataNumber": 17,
        }

        def level(tcb, status):
            advisories = [] if status == "UpToDate" else [ADVISORY]
            return {
                "tcb": tcb,
                "tcbDate": "2024-03-13T00:00:00Z",
                "tcbStatus": status,
                "advisoryIDs": advisories,
            }

        tcb_info = {"id": "SGX", "version": 3, **common, "fmspc": fmspc, "pceId": "0000", "tcbType": 0}
        tcb_info["tcbLevels"] = [
            level({"sgxtcbcomponents": [{"svn": svn}] * 16, "pcesvn": svn}, status)
            for svn, status in TCB_LEVELS.items()
        ]
        qe_identity = {
            "id": "QE",
            "version": 2,
            **common,
            "miscselect": "00000000",
            "miscselectMask": "FFFFFFFF",
            "attributes": "11" + "00" * 15,
            "attributesMask": "FB" + "FF" * 7 + "00" * 8,
            "mrsigner": QE_SIGNER.hex(),
            "isvprodid": 1,
            "tcbLevels": [level({"isvsvn": svn}, status) for svn, status in QE_LEVELS.items()],
        }
        fields = {
            "pck_crl_issuer_chain": self._chain("ca", "root"),
            "root_ca_crl": self._crl("root", issued, [role for role in revoked if role not in PLATFORMS]),
            "pck_crl": self._crl("ca", issued, [role for role in revoked if role in PLATFORMS]),
        }
        for name, document, role in (
            ("tcb_info", tcb_info, tcb_signer),
            ("qe_identity", qe_identity, qe_signer),
        ):
            fields[name] = json.dumps(document)
            fields[f"{name}_signature"] = _sign(self._key(role), fields[name].encode()).hex()
            fields[f"{name}_issuer_chain"] = self._chain(role, *["ca"] * (role in PLATFORMS), "root")
        return json.dumps(fields)

    def _key(self, role):
        return _private_key(self._roles[role]["key"])

    def _chain(self, *roles):
        return "".join(self._roles[role]["certificate"] for role in roles)

    def _issue(self, role):
        key, now, serial = ec.generate_private_key(ec.SECP256R1()), time.time(), x509.random_serial_number()
        issuer = "ca" if role in PLATFORMS else "root"
        builder = x509.CertificateBuilder(
            _name(issuer),
            _name(role),
            key.public_key(),
            serial,
            _time(now - 400 * DAY),
            _time(now + 3650 * DAY),
        ).add_extension(x509.BasicConstraints(role in ("root", "ca"), None), critical=True)
        if role in PLATFORMS:
            builder = builder.add_extension(_sgx_extension(role), critical=False)
        certificate = builder.sign(key if role == "root" else self._key(issuer), hashes.SHA256())
        pem = serialization.Encoding.PEM
        self._roles[role] = {
            "key": key.private_bytes(
                pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            ).decode(),
            "certificate": certificate.public_bytes(pem).decode(),
            "serial": serial,
        }

    def _crl(self, issuer, issued, roles):
        builder = x509.CertificateRevocationListBuilder(
            _name(issuer), _time(issued), _time(issued + 30 * DAY)
        )
        builder = builder.add_extension(x509.CRLNumber(1), critical=False)
        for role in roles:
            entry = x509.RevokedCertificateBuilder(self._roles[role]["serial"], _time(issued))
            builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(self._key(issuer), hashes.SHA256()).public_bytes(serialization.Encoding.DER).hex()
