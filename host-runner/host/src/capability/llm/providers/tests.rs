//! Streams that are cut, split or damaged at any byte.

use futures::executor::block_on;
use proptest::prelude::*;

use super::fault::Fault;
use super::*;
use crate::capability::llm::types::{Message, ToolChoice};
use crate::world::ModelId;

const CHAT: &str = r#"data: {"choices":[{"delta":{"content":"Hé"}}]}

data: {"choices":[{"delta":{"content":"llo","tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":"{\"x\""}}]}}]}

data: {"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":":1}"}}]},"finish_reason":"tool_calls"}]}

data: [DONE]

"#;

const ANTHROPIC: &str = r#"data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":"Hé"}}

data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"llo"}}

data: {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"a","name":"f","input":{}}}

data: {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{\"x\":1}"}}

data: {"type":"message_delta","delta":{"stop_reason":"tool_use"}}

event: message_stop
data: {"type":"message_stop"}

"#;

const GOOGLE: &str = r#"data: {"candidates":[{"content":{"parts":[{"text":"Hé"}]}}]}

data: {"candidates":[{"content":{"parts":[{"text":"llo"},{"functionCall":{"id":"a","name":"f","args":{"x":1}}}]},"finishReason":"STOP"}]}

"#;

type Reader = fn(Vec<Vec<u8>>) -> Result<Message, Fault>;

const STREAMS: [(&str, Reader); 3] = [
    (CHAT, read::<chat::Completions>),
    (ANTHROPIC, read::<anthropic::Messages>),
    (GOOGLE, read::<google::GenerateContent>),
];

fn read<W: WireFormat>(chunks: Vec<Vec<u8>>) -> Result<Message, Fault> {
    let generation = Generation {
        model: ModelId { provider: Provider::Local, name: "any".into() },
        messages: Vec::new(),
        max_tokens: 1,
        temperature: None,
        output_schema: None,
        tools: Vec::new(),
        tool_choice: ToolChoice::Auto,
        options: Default::default(),
    };
    let body = reqwest::Body::wrap_stream(futures::stream::iter(chunks.into_iter().map(std::io::Result::Ok)));
    let mut turn = Turn::new(&generation, None);
    block_on(exchange::read(http::Response::new(body).into(), true, &mut W::default(), &mut turn))?;
    Ok(turn.finish(None).message)
}

fn is_whole(message: &Message) -> bool {
    message.joined_text() == "Héllo"
        && message.tool_calls().map(|call| call.arguments.as_str()).eq([r#"{"x":1}"#])
}

#[test]
fn a_stream_cut_at_any_byte_is_whole_or_known_to_be_cut() {
    for (stream, read) in STREAMS {
        for length in 0..stream.len() {
            match read(vec![stream.as_bytes()[..length].to_vec()]) {
                Ok(message) => assert!(is_whole(&message), "cut at {length}: {message:?}"),
                Err(fault) => assert!(matches!(fault, Fault::Cut), "cut at {length}: {fault:?}"),
            }
        }
    }
}

#[test]
fn chunk_boundaries_and_line_endings_do_not_matter() {
    for (stream, read) in STREAMS {
        for ending in ["\n", "\r\n", "\r"] {
            let bytes = format!("\u{feff}{stream}")
                .replace('\n', ending)
                .bytes()
                .flat_map(|byte| [vec![byte], Vec::new()])
                .collect();
            assert!(is_whole(&read(bytes).unwrap()));
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_damaged_stream_is_read_or_blamed_on_its_format(format in 0..3_usize, at: prop::sample::Index, byte: u8) {
        let (stream, read) = STREAMS[format];
        let mut bytes = stream.as_bytes().to_vec();
        *at.get_mut(&mut bytes) = byte;
        prop_assert!(matches!(read(vec![bytes]), Ok(_) | Err(Fault::Garbled(_) | Fault::Cut)));
    }
}
