//! How many tokens a generation will take, with no tokeniser at hand.

use super::admit::Call;
use super::backend::Generation;
use super::types::Message;
use crate::budget::Estimate;

/// Providers scale an image to a few thousand tokens.
const IMAGE_TOKENS: usize = 1600;
const FRAMING_TOKENS: usize = 8;

/// At worst, text takes a token for each byte.
pub(super) fn estimate(call: &Call) -> Estimate {
    let Generation { messages, tools, output_schema, max_tokens, .. } = &call.generation;
    let schema = output_schema.as_ref().map(ToString::to_string);
    let texts = messages.iter().flat_map(Message::texts).chain(tools.iter().flat_map(|tool| tool.texts()));
    let (bytes, eighths) = texts
        .chain(&schema)
        .fold((0, 0), |(bytes, eighths), text| (bytes + text.len(), eighths + eighths_of_a_token(text)));
    let other: usize = messages.iter().map(|it| FRAMING_TOKENS + it.images().count() * IMAGE_TOKENS).sum();
    Estimate {
        likely_prompt: (eighths / 8 + other) as u64,
        worst_prompt: (bytes + other * 4) as u64,
        max_tokens: *max_tokens,
        flexible: call.flexible,
    }
}

/// Only English prose packs four bytes into a token. Digits, symbols, encoded data and other scripts take far more.
fn eighths_of_a_token(text: &str) -> usize {
    let weight = |byte: u8| {
        let is_dense = byte.is_ascii_uppercase() | byte.is_ascii_digit();
        let is_cheap = byte.is_ascii_lowercase() | (byte == b' ');
        // Without branches, so that it compiles to vector instructions.
        u16::from(6 + 2 * u8::from(is_dense) - 4 * u8::from(is_cheap) - 2 * u8::from(!byte.is_ascii()))
    };
    text.as_bytes()
        .chunks(4096)
        .map(|chunk| usize::from(chunk.iter().copied().map(weight).sum::<u16>()))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::eighths_of_a_token;

    #[test]
    fn dense_text_is_not_taken_for_english() {
        let tokens = |text: &str| eighths_of_a_token(&text.repeat(1000)) / 8000;
        assert_eq!(["some plain words", "日本語の文章です", "31415926", "🌍🌍"].map(tokens), [4, 12, 8, 4]);
    }
}
