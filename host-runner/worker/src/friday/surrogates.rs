//! The daemon is JavaScript, where cutting a string can split an emoji. It then sends half of a surrogate pair,
//! which Rust's strings cannot hold, and that must not fail the whole message.

use bytes::Bytes;

const ESCAPE_BYTES: usize = 6;

fn unit_at(json: &[u8], position: usize) -> Option<u16> {
    let digits = json.get(position..position + ESCAPE_BYTES)?.strip_prefix(b"\\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// JSON text with U+FFFD in place of each unpaired surrogate.
pub fn replace_unpaired(json: Bytes) -> Bytes {
    let (mut json, mut position) = (Vec::from(json), 0);
    while let Some(offset) = json.get(position..).and_then(|rest| rest.iter().position(|&byte| byte == b'\\'))
    {
        position += offset;
        position += match (unit_at(&json, position), unit_at(&json, position + ESCAPE_BYTES)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 2 * ESCAPE_BYTES,
            (Some(0xd800..=0xdfff), _) => {
                json.splice(position..position + ESCAPE_BYTES, *b"\\ufffd");
                ESCAPE_BYTES
            }
            _ => 2,
        };
    }
    json.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::replace_unpaired;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_javascript_string_reads_as_its_lossy_form(
            pieces in prop::collection::vec(prop_oneof![
                (0xd7f0..0xe010u16).prop_map(|unit| (format!("\\u{unit:04x}"), vec![unit])),
                Just((r"\\ud800".to_owned(), r"\ud800".encode_utf16().collect())),
            ], 0..8),
        ) {
            let (escapes, units): (String, Vec<Vec<u16>>) = pieces.into_iter().unzip();
            let read: String = serde_json::from_slice(&replace_unpaired(format!("\"{escapes}\"").into())).unwrap();
            prop_assert_eq!(read, String::from_utf16_lossy(&units.concat()));
        }
    }
}
