use islet_sdk::prelude::*;
use islet_sdk::testing::FakeHost;

#[data]
#[derive(Debug, PartialEq)]
struct Order {
    item: String,
    count: u128,
}

#[data]
#[derive(Debug, Default, PartialEq)]
struct Filter {
    #[serde(alias = "max")]
    limit: Option<u32>,
}

fn order(item: &str) -> Value {
    json!({"item": item, "count": 1})
}

fn item(input: Value, prompt: &str) -> String {
    Context::default().with_input(input).parse_input::<Order>(prompt).unwrap().item
}

#[test]
fn candidates_are_tried_in_order() {
    let prompt = format!("{{\"other\": 1}} {} {}", json!({"config": order("wrapped")}), order("late"));
    let config = json!({"item": "config", "count": 1, "doc": order("doc")});
    assert_eq!(item(json!({"item": "top", "count": 1, "config": config}), &prompt), "config");
    assert_eq!(item(json!({"item": "top", "count": 1, "config": {"doc": order("doc")}}), &prompt), "doc");
    assert_eq!(item(json!({"item": "top", "count": 1, "config": {}}), &prompt), "top");
    assert_eq!(item(json!({"task": "x"}), &prompt), "wrapped");
}

#[test]
fn a_saved_file_reads_like_a_clean_one() {
    assert_eq!(item(json!({}), "\u{feff}\r\n{\r\n\"item\": \"a\",\r\n\"count\": 1\r\n}\r\n"), "a");
}

#[test]
fn big_integers_keep_their_digits() {
    let prompt = format!(r#"{{"config": {{"item": "a", "count": {}}}}}"#, u128::MAX);
    assert_eq!(Context::default().parse_input::<Order>(&prompt).unwrap().count, u128::MAX);
}

#[test]
fn repeated_keys_and_whole_floats_are_read_at_any_depth() {
    #[data]
    struct Basket {
        orders: Vec<Order>,
    }
    let prompt = format!(
        r#"{{"orders": [{{"a": 1, "a": 2}}], "orders": [{{"item": "é", "item": "b", "count": {}}}, {{"item": "c", "count": 2.0}}]}}"#,
        u128::MAX
    );
    let orders = Context::default().parse_input::<Basket>(&prompt).unwrap().orders;
    assert_eq!(orders, [Order { item: "b".into(), count: u128::MAX }, Order { item: "c".into(), count: 2 }]);
}

#[test]
fn the_error_explains_the_nearest_candidate() {
    let error = |prompt| Context::default().parse_input::<Order>(prompt).unwrap_err().to_string();
    assert!(error(r#"{"x": 1} {"item": "a", "count": "2"} {"item": "b"}"#).contains("does not fit: count: "));
    assert!(error(r#"{"x": 1} {"item": "a", "count": 2,}"#).contains("trailing comma"));
    assert!(error("no {braces} of note").contains("(count, item)"));
}

#[test]
fn an_all_optional_type_takes_the_object_that_names_a_field() {
    let filter = |prompt| Context::default().with_input(json!({"task": "x"})).parse_input::<Filter>(prompt);
    assert_eq!(filter(r#"{"x": 1} {"config": {"limit": 3}}"#), Ok(Filter { limit: Some(3) }));
    assert_eq!(filter(r#"{"x": 1} {"max": 4}"#), Ok(Filter { limit: Some(4) }));
    assert_eq!(filter(r#"{"x": 1}"#), Ok(Filter::default()));
    assert_eq!(filter(r#"{"x": 1} {"limit": "ten"}"#).unwrap_err().kind(), ErrorKind::Decode);
    assert_eq!(filter(r#"{"limit": 10,}"#).unwrap_err().kind(), ErrorKind::Decode);
}

#[test]
fn flattened_fields_count_too() {
    #[data]
    struct Search {
        #[serde(flatten)]
        filter: Filter,
    }
    let search: Search = Context::default().parse_input(r#"{"x": 1} {"limit": 3}"#).unwrap();
    assert_eq!(search.filter.limit, Some(3));
}

#[test]
fn a_tagged_enum_dispatches() {
    #[data]
    #[derive(Debug, PartialEq)]
    #[serde(tag = "operation", rename_all = "kebab-case")]
    enum Operation {
        List,
        Close { number: u32 },
    }
    let prompt = r#"{"operation": "other"} {"operation": "close"} {"operation": "close", "number": 7}"#;
    assert_eq!(Context::default().parse_input(prompt), Ok(Operation::Close { number: 7 }));
}

#[test]
fn names_are_looked_up_in_config_first() {
    let input = Context::default().with_input(json!({"a": 1, "b": 2, "c": null, "config": {"a": 3}})).input;
    assert_eq!((input.require("a"), input.require("b")), (Ok(3), Ok(2)));
    assert_eq!((input.get::<u8>("c"), input.get::<u8>("d")), (Ok(None), Ok(None)));
    assert_eq!(input.require::<u8>("d").unwrap_err().message(), "the input has no `d`");
    assert!(input.get::<String>("a").unwrap_err().message().starts_with("the input `a` does not fit"));
}

#[test]
fn a_new_input_is_not_read_through_the_old_one() {
    let ctx = Context::default().with_input(json!({"a": 1}));
    assert_eq!(ctx.input.require("a"), Ok(1));
    assert_eq!(ctx.with_input(json!({"b": "é", "a": 22})).input.require("a"), Ok(22));
}

#[islet_sdk::test]
async fn artifacts_are_found_once_and_decoded() {
    let host = FakeHost::new();
    host.tools.respond(|call| {
        let id = &call.arguments["artifactId"];
        Ok(json!({"id": id, "contents": if id == "a" { "\u{feff}[1]" } else { "plain" }}))
    });
    let ctx = host.context().with_input(json!({"config": {
        "one": {"artifactRef": {"id": "a"}, "artifactContent": {"artifactRef": {"id": "inner"}}},
        "two": {"artifactRefs": [{"artifactId": "a", "type": "late"}, {"artifact_id": "b", "type": "file"}]},
    }}));
    let refs = [ArtifactRef::new("a", "Artifact", ""), ArtifactRef::new("b", "file", "")];
    assert_eq!(ctx.input.artifact_refs(None).unwrap(), refs);
    assert_eq!(ctx.input.artifact_json("one").await, Ok(vec![1]));
    assert_eq!(ctx.input.artifact_json(None).await, Ok(json!([[1], "plain"])));
    assert!(ctx.input.artifact_json::<Value>("none").await.is_err());
}
