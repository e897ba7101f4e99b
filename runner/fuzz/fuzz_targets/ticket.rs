//! Tickets at each layer: any envelope, any signed payload, and any plaintext that the owner encrypted.
#![no_main]

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Kem, OpModeS, Serializable};
use libfuzzer_sys::fuzz_target;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;
use tee_enclave::{Fault, Ticket, open_ticket};

const TYPE: &str = "application/vnd.snakemake-tee.ticket.v1";
const REPORT_DATA: &[u8] = &[3; 64];

static OWNER: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap());
static JOB: LazyLock<(<X25519 as Kem>::PrivateKey, <X25519 as Kem>::PublicKey)> =
    LazyLock::new(|| X25519::derive_keypair(&[2; 32]));

fuzz_target!(|input: (u8, u16, u8, &[u8])| {
    let (layer, at, removed, bytes) = input;
    // Editing a valid message reaches fields that random bytes would not.
    let edited = |mut message: Vec<u8>| {
        let start = usize::from(at) % (message.len() + 1);
        message.splice(start..message.len().min(start + usize::from(removed)), bytes.iter().copied());
        message
    };
    match layer % 4 {
        0 => assert!(!matches!(open(bytes), Some(Ok(_)))),
        1 => {
            let opened = open(&edited(signed(&encrypted(&ticket()))));
            assert!(opened.and_then(Result::ok).is_none_or(|ticket| ticket.command == "cat in > out"));
        }
        2 => assert!(matches!(open(&signed(bytes)), Some(Err(_)))),
        _ => {
            let plain = edited(ticket());
            let opened = open(&signed(&encrypted(&plain))).expect("the envelope is well formed");
            assert_eq!(opened.is_ok(), serde_json::from_slice::<Ticket>(&plain).is_ok());
            // The host reads the fault, so it may hold a position and nothing of the ticket.
            if let Err(fault) = opened {
                assert_eq!(
                    fault.detail.trim_end_matches(char::is_numeric),
                    "a message is malformed at byte "
                );
            }
        }
    }
});

fn open(message: &[u8]) -> Option<Result<Ticket, Fault>> {
    let owner = OWNER.public_key().as_ref().try_into().unwrap();
    Some(open_ticket(&serde_json::from_slice(message).ok()?, owner, &JOB.0, REPORT_DATA))
}

fn ticket() -> Vec<u8> {
    let ticket = json!({
        "job": "copy", "shell": "/bin/sh", "command": "cat in > out", "environment": { "LANG": "C" },
        "folder": ".", "scripts": {}, "console": "console",
        "inputs": [{ "path": "in", "identity": "a".repeat(64), "key": "b".repeat(32), "declared": true }],
        "outputs": [{ "path": "out", "required": true, "log": false, "release": false }],
        "batch_id": "c".repeat(32), "batch_key": "d".repeat(64),
    });
    ticket.to_string().into()
}

fn encrypted(plain: &[u8]) -> Vec<u8> {
    let seal = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, X25519>;
    let (encapsulated, ciphertext) = seal(&OpModeS::Base, &JOB.1, REPORT_DATA, plain, &[]).unwrap();
    [&encapsulated.to_bytes()[..], &ciphertext].concat()
}

fn signed(payload: &[u8]) -> Vec<u8> {
    let prefix = format!("DSSEv1 {} {TYPE} {} ", TYPE.len(), payload.len());
    let signature = OWNER.sign(&[prefix.as_bytes(), payload].concat());
    let envelope = json!({
        "payloadType": TYPE,
        "payload": BASE64_STANDARD.encode(payload),
        "signatures": [{ "keyid": "", "sig": BASE64_STANDARD.encode(signature) }],
    });
    envelope.to_string().into()
}
