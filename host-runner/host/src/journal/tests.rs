//! The stored form of journals, and a cursor's way through one.

use proptest::prelude::*;
use serde_json::json;

use super::timeline::{Ending, Row, Timeline};
use super::*;
use crate::FailureKind;
use crate::capability::llm::{Llm, types};
use crate::world::{LlmDefaults, Metadata};

/// Every kind of line and every optional field of version 2.
const VERSION_2: &str = r#"{"islet_journal":{"version":2,"agent":"a","component":"c","started":1,"seed":"SEED","variables":[["MODE","fast"]],"parent":{"run":"job-1","call":3}}}
{"clock":5}
{"event":{"at":6,"event":{"type":"data-intent","data":{"content":"é"}}}}
{"start":{"at":7,"call":0,"request":{"llm":{"messages":[],"tool_choice":"auto","streaming":true}},"settings":{"model":"openai:m","temperature":0.5}}}
{"start":{"at":8,"call":1,"request":{"tool":{"name":"refund","arguments":{}}},"wait":{"approval":"digest"}}}
{"start":{"at":9,"call":2,"request":{"tool_list":{}},"repeatable":true}}
{"cancel":{"at":10,"call":2}}
{"piece":{"at":11,"call":0,"data":"text"}}
{"piece":{"at":12,"call":0,"data":{"base64":"/wA="}}}
{"error":{"at":13,"call":0,"error":{"interrupted":"cut"}}}
{"cost":{"call":0,"model":"openai:m","prompt_tokens":9,"cached_tokens":4,"completion_tokens":3,"reasoning_tokens":1,"dollars":0.25}}
{"usage":{"llmCalls":1,"promptTokens":9,"completionTokens":3,"httpCalls":0,"toolCalls":1}}
{"wake":{"at":14,"timed_out":true}}
{"suspend":{"at":15,"until":99}}
{"answer":{"at":20,"call":1,"answer":{"value":true,"by":"an approver","given":21}}}
{"reply":{"at":22,"call":1,"reply":{"tool":123456789012345678901234567890}}}
{"wake":{"at":23}}
{"end":{"at":24,"outcome":{"ok":true,"data":null,"usage":{"llmCalls":1,"promptTokens":9,"completionTokens":3,"httpCalls":0,"toolCalls":1}}}}
"#;

fn sample() -> String {
    VERSION_2.replace("SEED", &"07".repeat(32))
}

fn written(Recording { header, entries }: Recording) -> String {
    let lines = [Entry::IsletJournal(Box::new(header))].into_iter().chain(entries);
    String::from_utf8(lines.flat_map(|entry| entry.to_line().unwrap()).collect()).unwrap()
}

fn first_lines(count: usize) -> Recording {
    Recording::parse(sample().split_inclusive('\n').take(count).collect::<String>().as_bytes()).unwrap()
}

#[test]
fn version_2_reads_and_writes_back_the_same() {
    assert_eq!(written(Recording::parse(sample().as_bytes()).unwrap()), sample());
}

#[test]
fn version_1_calls_a_piece_text() {
    let old = sample().replace(r#""version":2"#, r#""version":1"#);
    let read = Recording::parse(old.replace(r#""data":"text""#, r#""text":"text""#).as_bytes());
    assert_eq!(written(read.unwrap()), old);
}

#[test]
fn a_version_from_the_future_is_refused() {
    for version in [0, FORMAT_VERSION + 1] {
        let journal = sample().replace(r#""version":2"#, &format!(r#""version":{version}"#));
        let failure = Recording::parse(journal.as_bytes()).unwrap_err();
        assert!(failure.message.contains(&format!("format {version}")), "{failure}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_journal_cut_at_any_byte_keeps_its_whole_lines(cut: prop::sample::Index) {
        let text = sample();
        let header = text.find('\n').unwrap();
        let kept = &text.as_bytes()[..header + cut.index(text.len() - header)];
        let rewritten = written(Recording::parse(kept).unwrap());
        let whole_lines = memchr::memrchr(b'\n', &text.as_bytes()[..=kept.len()]).unwrap();
        prop_assert_eq!(&rewritten, &text[..=whole_lines]);
    }

    #[test]
    fn any_bytes_are_a_piece(data: Vec<u8>, text: String) {
        for data in [data, text.into_bytes()] {
            let line = Entry::Piece { at: 0, call: 0, data: data.clone().into() }.to_line().unwrap();
            let read = serde_json::from_slice(&line).unwrap();
            prop_assert!(matches!(read, Entry::Piece { data: read, .. } if read == data), "it differs");
        }
    }
}

#[test]
fn a_timeline_shows_waits_suspension_costs_and_the_parent() {
    let ending = |timeline: &Timeline| match &timeline.rows[2] {
        Row::Call(call) => (call.capability, call.label.clone(), call.ending.clone()),
        events => panic!("{events:?}"),
    };
    let (suspended, answered) = (Timeline::of(&first_lines(14)), Timeline::of(&first_lines(15)));
    assert_eq!(ending(&suspended), ("tool", "refund {}".to_owned(), Ending::Waiting));
    assert_eq!(ending(&answered).2, Ending::Unfinished);
    assert_eq!((suspended.is_suspended, answered.is_suspended), (true, false));
    assert_eq!((suspended.dollars, suspended.parent.unwrap().call), (Some(0.25), 3));
}

/// Starts the sample's first call, in an agent with these defaults.
fn replay_generation(journal: &str, model: &str, temperature: f64) -> Result<bool, Failure> {
    let llm = json!({"provider": "openai", "model": model, "temperature": temperature});
    let metadata =
        Metadata { llm: Some(serde_json::from_value::<LlmDefaults>(llm).unwrap()), ..Metadata::default() };
    let request = types::Request { streaming: true, ..types::Request::default() };
    let entries = Recording::parse(journal.as_bytes())?.entries;
    let mut cursor = Cursor::with_past(jiff::Timestamp::UNIX_EPOCH, entries, None);
    Ok(cursor.recorded_start(0, &CallForm::of::<Llm>(&request, Some(&metadata))?)?.is_some())
}

#[test]
fn a_replay_compares_the_settings_that_the_journal_has() {
    assert_eq!(replay_generation(&sample(), "m", 0.5), Ok(true));
    assert_eq!(replay_generation(&sample(), "openai:m", 0.5), Ok(true));
    for (model, temperature, shown) in
        [("n", 0.5, r#"+  "model": "openai:n""#), ("m", 1.0, r#"+  "temperature": 1.0"#)]
    {
        let failure = replay_generation(&sample(), model, temperature).unwrap_err();
        assert!(failure.kind == FailureKind::Diverged && failure.message.contains(shown), "{failure}");
    }
    let without = sample().replace(r#","settings":{"model":"openai:m","temperature":0.5}"#, "");
    assert_eq!(replay_generation(&without, "n", 1.0), Ok(true));
}

#[test]
fn only_a_stop_by_the_host_is_replayed_in_the_middle_of_a_wait() {
    for (recorded, replayed) in [("timeout", FailureKind::Timeout), ("agent", FailureKind::Diverged)] {
        let end =
            json!({"end": {"at": 1, "outcome": {"ok": false, "error": {"kind": recorded, "message": ""}}}});
        let entries = vec![serde_json::from_str(&end.to_string()).unwrap()];
        let mut cursor = Cursor::with_past(jiff::Timestamp::UNIX_EPOCH, entries, None);
        assert_eq!(cursor.recorded_wake().err().unwrap().kind, replayed);
    }
}
