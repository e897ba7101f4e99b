//! DSSE envelopes with one Ed25519 signature.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: [Signature; 1],
}

#[derive(Deserialize, Serialize)]
struct Signature {
    keyid: String,
    sig: String,
}

fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len()).as_bytes(), payload].concat()
}

impl Envelope {
    pub fn sign(payload_type: &str, payload: &[u8], key: &Ed25519KeyPair) -> Self {
        let sig = BASE64_STANDARD.encode(key.sign(&signed_bytes(payload_type, payload)));
        Self {
            payload_type: payload_type.into(),
            payload: BASE64_STANDARD.encode(payload),
            signatures: [Signature { keyid: hex::encode(key.public_key()), sig }],
        }
    }

    /// The payload, if `signer` signed it as this type.
    pub fn verify(&self, payload_type: &str, signer: &[u8; 32]) -> Option<Vec<u8>> {
        let payload = BASE64_STANDARD.decode(&self.payload).ok()?;
        let signature = BASE64_STANDARD.decode(&self.signatures[0].sig).ok()?;
        let signer = UnparsedPublicKey::new(&ED25519, signer);
        signer.verify(&signed_bytes(payload_type, &payload), &signature).ok().map(|()| payload)
    }
}
