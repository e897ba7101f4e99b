//! Shell values are bytes. They are held in `String`s with one `char` (U+0000 to U+00FF) per byte, so
//! that any data passes through unchanged. These functions convert at the edges.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

pub fn from_bytes(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| char::from(byte)).collect()
}

pub fn to_bytes(text: &str) -> Vec<u8> {
    text.chars().map(|c| c as u8).collect()
}

pub fn from_os(text: impl AsRef<OsStr>) -> String {
    from_bytes(text.as_ref().as_bytes())
}

pub fn to_os(text: &str) -> OsString {
    OsString::from_vec(to_bytes(text))
}

/// Like C, this stops at the first zero byte.
pub fn to_c(text: &str) -> CString {
    CString::new(text.chars().map(|c| c as u8).take_while(|&byte| byte != 0).collect::<Vec<_>>())
        .expect("no zero byte is left")
}

/// For messages, which mix shell values with text of our own.
pub fn readable(text: &str) -> String {
    let bytes = |c: char| u8::try_from(c).map_or_else(|_| c.to_string().into_bytes(), |byte| vec![byte]);
    String::from_utf8_lossy(&text.chars().flat_map(bytes).collect::<Vec<_>>()).into_owned()
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(is_name_char)
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub fn base_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

/// The four dialects of backslash escapes.
#[derive(Clone, Copy, PartialEq)]
pub enum Escapes {
    Echo,
    PrintfArgument,
    PrintfFormat,
    DollarQuote,
}

pub struct Unescaped {
    pub text: String,
    /// `\c` asked for the output to end here.
    pub stopped: bool,
}

/// Gives `None` for escapes whose meaning depends on the locale, and for control-key escapes.
pub fn unescape(text: &str, dialect: Escapes) -> Option<Unescaped> {
    let like_echo = matches!(dialect, Escapes::Echo | Escapes::PrintfArgument);
    let mut chars = text.chars().peekable();
    let mut text = String::new();
    while let Some(c) = chars.next() {
        let Some(escape) = chars.next_if(|_| c == '\\') else {
            text.push(c);
            continue;
        };
        let mut number = |radix: u32, digits: usize, mut value: Option<u32>| {
            for _ in 0..digits {
                let Some(digit) = chars.next_if(|c| c.is_digit(radix)) else { break };
                value = Some(value.unwrap_or(0).wrapping_mul(radix) + digit.to_digit(radix).unwrap_or(0));
            }
            value
        };
        let value = match escape {
            'a' => Some(7),
            'b' => Some(8),
            't' => Some(9),
            'n' => Some(10),
            'v' => Some(11),
            'f' => Some(12),
            'r' => Some(13),
            'e' | 'E' => Some(27),
            '\\' => Some(92),
            '\'' | '"' | '?' if !like_echo => Some(escape as u32),
            'c' if like_echo => return Some(Unescaped { text, stopped: true }),
            'c' if dialect == Escapes::DollarQuote => return None,
            '0' if like_echo => number(8, 3, Some(0)),
            '0'..='7' if dialect != Escapes::Echo => number(8, 2, escape.to_digit(8)),
            'x' => number(16, 2, None),
            'u' | 'U' => match number(16, if escape == 'u' { 4 } else { 8 }, None) {
                Some(128..) => return None,
                value => value,
            },
            _ => None,
        };
        match value {
            Some(value) => text.push(char::from(value as u8)),
            None => text.extend(['\\', escape]),
        }
    }
    Some(Unescaped { text, stopped: false })
}
