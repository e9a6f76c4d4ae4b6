//! A guest on the raw bindings that misbehaves as its prompt says: the name of an act, a space and its argument.
#![cfg(target_family = "wasm")]

use std::hint::black_box;
use std::io::Write;
use std::mem::forget;
use std::net::{TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use exports::islet::agent::guest::{AgentMetadata, AgentResult, Context, Guest};
use islet::agent::types::CallError;
use islet::agent::{calls, http, llm, report, stream, tools};

wit_bindgen::generate!({ path: "../../../wit", world: "agent" });

struct Hostile;
export!(Hostile);

impl Guest for Hostile {
    fn metadata() -> Result<AgentMetadata, String> {
        // A host that let these through would show the event, or fail to load the agent.
        stream::intent("sent from metadata");
        let Err(CallError::Denied(_)) = tools::finish_list(tools::start_list()) else {
            return Err("metadata has a capability".into());
        };
        Ok(AgentMetadata {
            id: "hostile".into(),
            version: "0.1.0".into(),
            description: "Misbehaves as its prompt says".into(),
            display_name: None,
            summary: None,
            constraints: None,
            examples: Vec::new(),
            input_schema: None,
            output_schema: None,
            use_workspace_skills: false,
            llm: None,
            environment: Vec::new(),
            mcp: Vec::new(),
            http_hosts: Vec::new(),
            tools: Vec::new(),
        })
    }

    fn execute(prompt: String, _: Context) -> AgentResult {
        let (act, argument) = prompt.split_once(' ').unwrap_or((&prompt, ""));
        let count = argument.parse().unwrap_or(0);
        match act {
            "return" => return AgentResult::Ok(argument.into()),
            "fail" => return AgentResult::Err(argument.into()),
            "return-nested" => return AgentResult::Ok("[".repeat(count) + &"]".repeat(count)),
            "return-bytes" => return AgentResult::Ok(zeros(count)),
            "fail-bytes" => return AgentResult::Err(zeros(count)),
            "reach-out" => return AgentResult::Ok(format!("{:?}", reach_out(argument))),
            "hold-bodies" => {
                let request = http::Request { body: Some(zeros(30 << 20).into()), ..post(argument) };
                return refusal_among(5, || http::start(&request), |call| http::finish(call).err());
            }
            "hold-schemas" => {
                let request = generation(format!(r#"{{"examples":[{}0]}}"#, "0,".repeat(100_000)));
                return refusal_among(100, || llm::start(&request), |call| llm::finish(call).err());
            }
            "hold-arguments" => {
                let arguments = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(4 << 20));
                let request = tools::Request { name: argument.into(), arguments, timeout_ms: None };
                return refusal_among(1, || tools::start(&request), |call| tools::finish(call).err());
            }
            "list-tools" => {
                return refusal_among(count, tools::start_list, |call| tools::finish_list(call).err());
            }
            _ => misbehave(act, argument, count),
        }
        AgentResult::Ok(r#""survived""#.into())
    }
}

fn misbehave(act: &str, argument: &str, count: usize) {
    let refused = || http::start(&post(&"\x01".repeat(200)));
    match act {
        "spin" => forever(|| ()),
        "spin-on-wait" => forever(|| calls::wait(&[], Some(0))),
        "sleep" => std::thread::sleep(Duration::MAX),
        "wait" => drop(calls::wait(&[], Some(u32::MAX))),
        "wait-for-nothing" => drop(calls::wait(&[], None)),
        "recurse" => _ = recurse(0),
        "grow" => forever(|| forget(black_box(vec![1u8; 1 << 20]))),
        "exit" => std::process::exit(0),
        "panic" => report::panic(&zeros(count)),

        "hold-calls" => forever(|| forget(http::start(&post("")))),
        "drop-calls" => forever(refused),
        "drop-calls-but-one" => {
            let kept = refused();
            (0..count).for_each(|_| drop(refused()));
            assert!(matches!(http::finish(kept), Err(CallError::InvalidRequest(_))));
        }
        "finish-as-llm" => drop(llm::finish(refused())),
        "stream-from-http" => drop(llm::next(&refused())),
        "finish-as-tool" => drop(tools::finish(tools::start_list())),
        // SAFETY: the host must refuse the handle.
        "forge-handle" => drop(http::finish(unsafe { calls::Call::from_handle(77) })),
        "wait-on-copies" => drop(calls::wait(&vec![&refused(); count], None)),
        "check-schemas" => {
            let request = generation(argument.into());
            (0..100).for_each(|_| drop(llm::finish(llm::start(&request))));
        }

        "events" => repeatedly(zeros(count), |text| stream::emit(text, "0")),
        "progress" => stream::progress(&zeros(count), None),
        "print" => repeatedly("x".repeat(count), |text| println!("{text}")),
        "print-one-line" => {
            repeatedly(zeros(1 << 16), |text| drop(std::io::stderr().write_all(text.as_bytes())))
        }
        "print-and-return" => (0..count).for_each(|line| println!("{line:0100}")),
        "say" => say(argument),

        "name-variables" => repeatedly(zeros(count), report::missing_env),
        "extras" => report::set_extras(&extras(zeros(count), Vec::new())),
        "extras-and-wait" => {
            report::set_extras(&extras(String::new(), aliases(count)));
            calls::wait(&[], Some(u32::MAX));
        }
        "aliased-extras" => report::set_extras(&extras(String::new(), aliases(count))),
        _ => panic!("no such act"),
    }
}

fn forever<T>(mut step: impl FnMut() -> T) {
    loop {
        black_box(step());
    }
}

fn repeatedly(text: String, send: impl Fn(&str)) {
    forever(|| send(&text));
}

fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 64]);
    if depth == u64::MAX { 0 } else { recurse(depth + 1) + black_box(frame)[0] }
}

/// Costs the guest no resident memory, and takes six times the room in JSON.
fn zeros(length: usize) -> String {
    let pages = core::arch::wasm32::memory_grow::<0>(length.div_ceil(1 << 16));
    let start = std::ptr::with_exposed_provenance_mut(pages << 16);
    // SAFETY: new pages are zeroed, and `Leaky` never frees them.
    unsafe { String::from_raw_parts(start, length, length) }
}

/// References whose summaries are all the same mebibyte.
fn aliases(count: usize) -> Vec<report::ArtifactRef> {
    let mut text = zeros(1 << 20);
    // SAFETY: nothing writes to the copies, and `Leaky` never frees them.
    let mut alias = || unsafe { String::from_raw_parts(text.as_mut_ptr(), 1 << 20, 1 << 20) };
    (0..count)
        .map(|_| report::ArtifactRef { id: String::new(), kind: String::new(), summary: alias() })
        .collect()
}

/// Frees nothing at the start of a page, so that strings there may share memory or lie outside the heap.
struct Leaky;

#[global_allocator]
static ALLOCATOR: Leaky = Leaky;

// SAFETY: it allocates as the system does.
unsafe impl std::alloc::GlobalAlloc for Leaky {
    unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
        unsafe { std::alloc::System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: std::alloc::Layout) {
        if !pointer.addr().is_multiple_of(1 << 16) {
            unsafe { std::alloc::System.dealloc(pointer, layout) }
        }
    }
}

fn extras(reasoning: String, artifact_refs: Vec<report::ArtifactRef>) -> report::Extras {
    report::Extras { reasoning: Some(reasoning), artifact_refs, outline_refs: Vec::new() }
}

fn post(url: &str) -> http::Request {
    http::Request {
        method: "POST".into(),
        url: url.into(),
        query: Vec::new(),
        headers: Vec::new(),
        body: None,
        timeout_ms: None,
        retries: None,
        follow_redirects: false,
    }
}

fn generation(schema: String) -> llm::Request {
    let parts = vec![llm::Part::Text("hi".into())];
    llm::Request {
        messages: vec![llm::Message { role: llm::Role::User, parts, signature: None }],
        model: Some("openai:scripted".into()),
        max_tokens: Some(10),
        temperature: None,
        output_schema: Some(schema),
        tools: Vec::new(),
        tool_choice: llm::ToolChoice::Auto,
        provider_options: None,
        streaming: false,
        timeout_ms: None,
    }
}

/// Overlaps `count` calls, and fails with the error of the last.
fn refusal_among(
    count: usize,
    start: impl Fn() -> calls::Call,
    finish: impl Fn(calls::Call) -> Option<CallError>,
) -> AgentResult {
    let mut calls: Vec<_> = (0..count).map(|_| start()).collect();
    AgentResult::Err(format!("{:?}", calls.pop().and_then(finish)))
}

/// Puts `text` everywhere that a person or a protocol might read it.
fn say(text: &str) {
    println!("{text}");
    eprintln!("{text}");
    stream::progress(text, Some(text));
    stream::intent(text);
    stream::emit(text, text);
    report::missing_env(text);
    drop(tools::finish(tools::start(&tools::Request {
        name: text.into(),
        arguments: "{}".into(),
        timeout_ms: None,
    })));
    let artifact = report::ArtifactRef { id: text.into(), kind: text.into(), summary: text.into() };
    report::set_extras(&extras(text.into(), vec![artifact]));
}

/// Takes `PORT FOLDER`, and names the attempts that worked.
fn reach_out(targets: &str) -> Vec<&'static str> {
    let (port, folder) = targets.split_once(' ').unwrap();
    let address = format!("127.0.0.1:{port}");
    let attempts = [
        ("connect", TcpStream::connect(&address).is_ok()),
        ("listen", TcpListener::bind("127.0.0.1:0").is_ok()),
        ("datagram", UdpSocket::bind("127.0.0.1:0").is_ok()),
        ("look-up", format!("localhost:{port}").to_socket_addrs().is_ok()),
        ("read", std::fs::read(format!("{folder}/private")).is_ok()),
        ("read-relative", std::fs::read("private").is_ok()),
        ("write", std::fs::write(format!("{folder}/planted"), "x").is_ok()),
        ("list", std::fs::read_dir(folder).is_ok()),
        ("environment", std::env::vars().next().is_some()),
        ("arguments", std::env::args().next().is_some()),
        ("stdin", std::io::stdin().lines().any(|line| line.is_ok())),
    ];
    attempts.into_iter().filter_map(|(name, worked)| worked.then_some(name)).collect()
}
