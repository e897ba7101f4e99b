//! Secrets in JSON.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::Secret;

/// From hex, decoded straight into place.
impl<'de, const N: usize> Deserialize<'de> for Secret<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(FromHex)
    }
}

struct FromHex<const N: usize>;

impl<const N: usize> Visitor<'_> for FromHex<N> {
    type Value = Secret<N>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a key in hex")
    }

    fn visit_str<E: de::Error>(self, digits: &str) -> Result<Secret<N>, E> {
        let mut secret = Secret::zeroed();
        // The decoder's own error quotes a character.
        hex::decode_to_slice(digits, secret.expose_mut()).map_err(|_| E::custom("a key is malformed"))?;
        Ok(secret)
    }
}
