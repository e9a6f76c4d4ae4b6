use islet_sdk::prelude::*;
use islet_sdk::testing::FakeHost;
use islet_sdk::{Error, http, tools};

#[islet_sdk::test]
async fn a_default_context_explains_itself() {
    let ctx = Context::default();
    let errors = [
        ctx.llm.generate("?").await.unwrap_err(),
        ctx.llm.stream("?").await.unwrap().finish().await.unwrap_err(),
        ctx.http.get("https://example.com").await.unwrap_err(),
        ctx.tools.call("tool", ()).await.unwrap_err(),
    ];
    assert!(errors.iter().all(|e| e.kind() == ErrorKind::Unsupported && e.message().contains("FakeHost")));
    assert_eq!(ctx.tools.list().await, Ok(Vec::new()));
    assert_eq!(ctx.stream.emit("event", 1), Ok(()));
}

#[test]
fn logging_a_context_shows_no_value_from_env() {
    let logged = format!("{:?}", Context::default().with_env("TOKEN", "hunter2"));
    assert!(logged.contains("TOKEN") && !logged.contains("hunter2"));
}

#[islet_sdk::test]
async fn an_object_is_asked_for_by_type_or_by_schema() {
    #[data]
    #[derive(Debug)]
    struct Count {
        /// How many.
        n: u8,
    }
    let host = FakeHost::new();
    host.llm.reply(json!({"n": 2})).reply(json!({"n": 300})).reply(json!({"n": 300}));
    let llm = host.context().llm;
    assert_eq!(llm.generate_object::<Count>("?").await.unwrap().object.n, 2);
    assert_eq!(llm.generate_object::<Count>("?").await.unwrap_err().kind(), ErrorKind::Decode);
    let reply = llm.generate_object::<Value>("?").schema(json!({"type": "object"})).await.unwrap();
    assert_eq!(reply.object["n"], 300);
    let schemas: Vec<_> = host.llm.calls().into_iter().filter_map(|call| call.output_schema).collect();
    assert_eq!(schemas[0]["properties"]["n"]["description"], "How many.");
    assert_eq!(schemas[2], json!({"type": "object"}));
}

#[islet_sdk::test]
async fn a_stream_gives_pieces_then_the_whole_or_its_error() {
    let host = FakeHost::new();
    host.llm.reply("one two").fail(Error::new(ErrorKind::Interrupted, "cut"));
    let llm = host.context().llm;
    let mut whole = llm.stream("?").await.unwrap();
    assert_eq!(whole.next().await, Some(Ok("one ".into())));
    assert_eq!(whole.finish().await.unwrap().text, "one two");
    let cut: Vec<_> = llm.stream("?").await.unwrap().collect().await;
    assert_eq!(cut, [Err(Error::new(ErrorKind::Interrupted, "cut"))]);
}

#[islet_sdk::test]
async fn a_request_carries_its_options() {
    let host = FakeHost::new();
    host.http.reply(http::Response::new(200, "\u{feff}[1]"));
    let http = host.context().http;
    let fetch = http.post("https://a.test").query("n", 1).bearer("old").basic_auth("ada", "pw").json([1]);
    assert_eq!(fetch.await.unwrap().json(), Ok([1]));
    let sent = &host.http.calls()[0];
    assert_eq!((sent.method.as_str(), sent.body.as_deref()), ("POST", Some(&b"[1]"[..])));
    assert_eq!(sent.query, [("n".into(), "1".into())]);
    assert_eq!(sent.header("Authorization"), Some("Basic YWRhOnB3"));
    assert_eq!(sent.header("Content-Type"), Some("application/json"));
}

#[islet_sdk::test]
async fn http_errors_name_the_status_but_not_the_query() {
    let host = FakeHost::new();
    host.http.reply(http::Response::new(503, b"busy \xff"));
    let http = host.context().http;
    let response = http.get("https://a.test/x?key=secret").await.unwrap();
    assert_eq!(response.text().unwrap_err().kind(), ErrorKind::Decode);
    assert_eq!(
        response.error_for_status(),
        Err(Error::upstream(503, "HTTP 503 from https://a.test/x: busy \u{fffd}"))
    );
    assert_eq!(
        http.post("https://a.test").json(f64::NAN).await.unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );
    assert_eq!(host.http.calls().len(), 1);
}

#[islet_sdk::test]
async fn a_failing_tool_is_an_error_unless_accepted() {
    let host = FakeHost::new();
    host.tools.respond(|_| Ok(tools::Reply::error("no such city")));
    let tools = host.context().tools;
    assert_eq!(
        tools.call("t", ()).await,
        Err(Error::new(ErrorKind::Tool, "the tool t failed: no such city"))
    );
    assert_eq!(tools.call("t", ()).accept_error().await.unwrap().raw["isError"], true);
    assert_eq!(host.tools.calls()[0].arguments, json!({}));
}

#[islet_sdk::test]
async fn an_artifact_is_sent_in_fridays_shape() {
    let host = FakeHost::new();
    host.tools.reply(json!({"id": "a1", "type": "file", "summary": "stored"}));
    let tools = host.context().tools;
    let created = tools.create_artifact("Logo", "A tiny logo", [0xff]).mime_type("image/png").await;
    assert_eq!(created, Ok(ArtifactRef::new("a1", "file", "stored")));
    let data =
        json!({"type": "file", "content": "/w==", "mimeType": "image/png", "contentEncoding": "base64"});
    assert_eq!(
        host.tools.calls()[0].arguments,
        json!({"data": data, "title": "Logo", "summary": "A tiny logo"})
    );
}

#[test]
fn events_are_recorded_in_order() {
    let host = FakeHost::new();
    let stream = host.context().stream;
    stream.progress("working");
    stream.emit("note", "[1/3] step").unwrap();
    assert_eq!(
        json!(Vec::from_iter(host.events().into_iter().map(|event| (event.kind, event.data)))),
        json!([["data-tool-progress", {"toolName": "agent", "content": "working"}], ["note", "[1/3] step"]])
    );
}
