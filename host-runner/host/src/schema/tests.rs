//! A hostile case that escaped its bound would never end, so none of these needs a clock.

use proptest::prelude::*;
use serde_json::{Map, json};

use super::*;

fn verdict(schema: &Value, instance: &Value) -> Result<(), String> {
    check(&compile(schema)?, &instance.to_string())
}

/// `length` definitions that each lead to the next through `link`, and then `end`.
fn chain(length: usize, link: impl Fn(Value) -> Value, end: Value) -> Value {
    let mut definitions: Map<_, _> =
        (0..length).map(|n| (n.to_string(), link(json!({"$ref": format!("#/$defs/{}", n + 1)})))).collect();
    definitions.insert(length.to_string(), end);
    json!({"$ref": "#/$defs/0", "$defs": definitions})
}

fn nested(depth: usize, wrap: impl Fn(Value) -> Value, core: Value) -> Value {
    (0..depth).fold(core, |inner, _| wrap(inner))
}

#[test]
fn references_that_lead_outward_or_nowhere_are_refused() {
    for reference in [
        "http://127.0.0.1:9/a.json",
        "file:///a.json",
        "other.json#/a",
        "https://json-schema.org/draft/2020-12/schema",
    ] {
        let refusal = compile(&json!({"properties": {"a": {"$ref": reference}}})).unwrap_err();
        assert!(refusal.contains("another document"), "{refusal}");
    }
    assert!(compile(&json!({"$ref": "#/$defs/a"})).unwrap_err().contains("does not hold"));
    assert!(compile(&json!({"$dynamicRef": "#a"})).unwrap_err().contains("use $ref"));
    assert!(compile(&json!({"type": "strng"})).unwrap_err().starts_with(r#"its "type" is invalid"#));
    assert_eq!(
        verdict(
            &json!({"$schema": "http://127.0.0.1:9/meta", "const": {"$ref": "x"}}),
            &json!({"$ref": "x"})
        ),
        Ok(())
    );
}

#[test]
fn long_chains_and_cycles_stay_within_the_stack() {
    let long = chain(4_000, |next| json!({"allOf": [next]}), json!({"type": "string"}));
    assert_eq!(
        verdict(&long, &json!("a")).unwrap_err(),
        "it cannot be checked: its references nest too deeply"
    );
    let cycle = chain(2, |next| next, json!({"$ref": "#", "type": "string"}));
    assert!(verdict(&cycle, &json!(1)).is_err());
    let deep = chain(20, |next| nested(100, |inner| json!({"not": inner}), next), json!(false));
    assert!(verdict(&deep, &json!(1)).is_err());
    assert!(compile(&chain(20_000, |next| next, json!(true))).unwrap_err().contains("subschemas"));
}

#[test]
fn exponential_fan_out_ends() {
    for keyword in ["anyOf", "oneOf", "allOf"] {
        let bomb = chain(60, |next| json!({keyword: [next, next]}), json!({"enum": [[1], [2]]}));
        assert!(verdict(&bomb, &json!("a")).is_err());
    }
    let recursive = json!({"type": "array", "anyOf": vec![json!({"items": {"$ref": "#"}}); 8]});
    assert!(verdict(&recursive, &nested(60, |inner| json!([inner]), json!(1))).is_err());
    let unevaluated =
        chain(60, |next| json!({"allOf": [next, next], "unevaluatedProperties": false}), json!(true));
    assert!(compile(&unevaluated).unwrap_err().contains("unevaluatedProperties"));
}

#[test]
fn a_wide_schema_on_a_wide_value_runs_out_of_time() {
    let options: Value = (0..20_000).map(|n| json!([n])).collect();
    let refusal = verdict(&json!({"items": {"enum": options}}), &json!(vec![[19_999]; 50_000])).unwrap_err();
    assert_eq!(refusal, "it cannot be checked: it takes too long");
}

#[test]
fn costly_patterns_are_refused_or_cut_short() {
    for pattern in ["(a{1000}){1000}", r"\p{L}{5000}", "(?:(?=.*x).)*y"] {
        assert!(compile(&json!({"pattern": pattern})).unwrap_err().contains("costs too much"), "{pattern}");
    }
    let many: Value = (0..300).map(|n| json!({"pattern": format!("a{n}+")})).collect();
    assert!(compile(&json!({"anyOf": many})).unwrap_err().contains("different patterns"));
    for pattern in ["^(a+)+$", r"^(a*)*\1b$", "^(?:a|a(?=a))*$"] {
        assert!(verdict(&json!({"pattern": pattern}), &json!("a".repeat(200) + "!")).is_err(), "{pattern}");
    }
    let (wide, long) = ("[ab]*a[ab]{2000}c", "ab".repeat(100_000));
    assert!(
        verdict(&json!({"pattern": wide}), &json!(long)).unwrap_err().contains("too long for the pattern")
    );
    assert!(
        verdict(&json!({"patternProperties": {wide: true}}), &json!({long: 1}))
            .unwrap_err()
            .contains("too long for the pattern")
    );
    assert_eq!(verdict(&json!({"format": "regex"}), &json!("(a{1000}){1000}(")), Ok(()));
}

#[test]
fn patterns_are_read_as_ecmascript() {
    for (pattern, fitting, unfit) in [
        (r"^\cA\0[\b]$", "\u{1}\0\u{8}", "cA0b"),
        ("^[^]$", "\n", ""),
        ("^a[]?$", "a", "a]"),
        ("^[[&&]+$", "[&", "a"),
        (r"^\p{L}\d$", "é1", "é٣"),
        (r"^\ud83d\ude00$", "😀", "a"),
        (r#"^(?<quote>['"])\w*\k<quote>$"#, "'a'", "'a\""),
        (r"(?<!a)\bb", "a b", "ab"),
        (r"^a\_b\/$", "a_b/", "ab"),
        ("(?i)^a$", "A", "b"),
    ] {
        let schema = json!({"pattern": pattern});
        assert_eq!(verdict(&schema, &json!(fitting)), Ok(()), "{pattern}");
        assert!(verdict(&schema, &json!(unfit)).unwrap_err().starts_with("at "), "{pattern}");
    }
}

#[test]
fn an_invalid_pattern_is_named() {
    for pattern in ["(a", "[a", "a{2,1}", "*", r"\q", r"\p{Nothing}", r"\2(a)"] {
        for schema in [json!({"pattern": pattern}), json!({"patternProperties": {pattern: true}})] {
            let refusal = compile(&schema).unwrap_err();
            assert!(refusal.contains("is invalid") && refusal.contains(&format!("{pattern:?}")), "{refusal}");
        }
    }
}

#[test]
fn reading_a_pattern_stays_within_time_and_stack() {
    let refusal = |pattern: String| compile(&json!({"pattern": pattern})).unwrap_err();
    for unit in [r"\cA", r"\0", r"[\b]", r"(?<a>x)\k<a>|"] {
        assert!(refusal(unit.repeat(50_000)).contains("costs too much to read"), "{unit}");
    }
    for depth in [100, 50_000] {
        for opening in ["(", "(?=", "(?=a)(?>"] {
            assert!(refusal(opening.repeat(depth) + "a" + &")".repeat(depth)).contains("is invalid"));
        }
    }
    assert!(refusal("a".to_owned() + &"{2}".repeat(50_000)).contains("is invalid"));
    assert!(refusal(r"(?=a)(a\g<1>?\g<1>?\g<1>?\g<1>?)".to_owned()).contains("is invalid"));
}

#[test]
fn unique_items_takes_linear_time() {
    let shape = |n: u32| {
        (0..15).map(|bit| if (n >> bit) & 1 == 1 { json!([[]]) } else { json!([]) }).collect::<Value>()
    };
    assert_eq!(verdict(&json!({"uniqueItems": true}), &(0..30_000).map(shape).collect()), Ok(()));
    assert!(
        verdict(&json!({"uniqueItems": true}), &json!([{"a": 1, "b": [0]}, {"b": [-0.0], "a": 1.0}]))
            .is_err()
    );
}

#[test]
fn many_missing_names_make_one_fault() {
    let names: Value = (0..50_000).map(|n| n.to_string()).collect();
    let fault =
        verdict(&json!({"anyOf": [{"required": names}]}), &json!({"0": vec![1; 10_000]})).unwrap_err();
    assert!(fault.contains(r#"required properties are missing: ["1", "2""#), "{fault}");
    assert!(compile(&json!({"required": true})).unwrap_err().contains(r#""required" is invalid"#));
}

#[test]
fn extreme_numbers_get_an_answer() {
    assert_eq!(verdict(&json!({"items": {"multipleOf": 1e-308}}), &json!([1e308, 3])), Ok(()));
    assert!(verdict(&json!({"minItems": 1e300}), &json!([])).is_err());
    assert!(check(&compile(&json!({})).unwrap(), "1e999999999").unwrap_err().contains("out of range"));
}

#[test]
fn a_recursive_union_checks_to_full_depth_and_names_the_fault() {
    let operator = |name| json!({"type": "object", "properties": {"op": {"const": name}, "of": {"$ref": "#/$defs/Term"}}, "required": ["op", "of"]});
    let term = json!({"oneOf": [{"type": "integer"}, operator("neg"), operator("abs"), operator("not")]});
    let schema = json!({"$ref": "#/$defs/Term", "$defs": {"Term": term}});
    let wrap = |inner| json!({"of": inner, "op": "abs"});
    assert_eq!(verdict(&schema, &nested(120, wrap, json!(1))), Ok(()));
    assert!(verdict(&schema, &nested(2, wrap, json!("x"))).unwrap_err().starts_with(r#"at "/of/of": "#));
}

#[test]
fn the_spellings_of_other_drafts_and_generators_keep_their_meaning() {
    let email =
        r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$";
    let draft_7 = "http://json-schema.org/draft-07/schema#";
    let cases = [
        (json!({"pattern": email, "format": "email"}), json!("a.b@example.org"), json!("a..b@example.org")),
        (json!({"pattern": r"^[\p{L} ]{1,80}$"}), json!("Zoë"), json!("4")),
        (json!({"format": "date"}), json!("2024-02-29"), json!("2023-02-29")),
        (json!({"items": [{"type": "string"}], "additionalItems": false}), json!(["a"]), json!(["a", 1])),
        (json!({"minimum": 0, "exclusiveMinimum": true}), json!(1), json!(0)),
        (
            json!({"dependencies": {"a": ["b"], "b": {"required": ["c"]}}}),
            json!({"b": 1, "c": 1}),
            json!({"a": 1}),
        ),
        (json!({"dependentRequired": {"a": ["b"]}}), json!({"a": 1, "b": 1}), json!({"a": 1})),
        (
            json!({"$schema": draft_7, "$ref": "#/definitions/a%20b", "type": "null", "definitions": {"a b": {"const": 1}}}),
            json!(1),
            json!(2),
        ),
        (json!({"$id": "T0", "type": "array", "items": {"$ref": "T0"}}), json!([[]]), json!([1])),
        (
            json!({"items": {"$ref": "#n"}, "$defs": {"a": {"$anchor": "n", "type": "null"}}}),
            json!([null]),
            json!([1]),
        ),
        (
            json!({"properties": {"a": {"type": "null"}, "b": {"$ref": "#/properties/a"}}}),
            json!({"b": null}),
            json!({"b": 1}),
        ),
        (
            json!({"oneOf": [{"properties": {"a": {"const": 1}}}], "unevaluatedProperties": false}),
            json!({"a": 1}),
            json!({"a": 1, "b": 1}),
        ),
    ];
    for (schema, fitting, unfit) in cases {
        assert_eq!(verdict(&schema, &fitting), Ok(()), "{schema}");
        assert!(verdict(&schema, &unfit).unwrap_err().starts_with("at "), "{schema}");
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaf =
        prop::sample::select(vec![json!(null), json!(1), json!(1.0), json!(2), json!("a"), json!("ab")]);
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[ab]", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn schemas() -> impl Strategy<Value = Value> {
    let leaves = json!([true, false, {"type": "array"}, {"type": "object"}, {"const": 1}, {"pattern": "b$"}, {"required": ["a"]},
        {"uniqueItems": true}, {"items": {"$ref": "#"}}, {"properties": {"b": {"$ref": "#"}}}]);
    prop::sample::select(leaves.as_array().unwrap().clone()).prop_recursive(7, 24, 3, |inner| {
        let single = [
            "not",
            "if",
            "then",
            "else",
            "items",
            "contains",
            "additionalProperties",
            "unevaluatedProperties",
            "unevaluatedItems",
        ];
        let keyword = prop_oneof![
            (prop::sample::select(single.to_vec()), inner.clone()),
            (
                prop::sample::select(vec!["allOf", "anyOf", "oneOf", "prefixItems"]),
                prop::collection::vec(inner.clone(), 1..3).prop_map(Value::from)
            ),
            (
                prop::sample::select(vec!["properties", "patternProperties", "dependentSchemas"]),
                inner.prop_map(|schema| json!({"a": schema}))
            ),
        ];
        prop::collection::vec(keyword, 1..4).prop_map(Value::from_iter)
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn guarding_a_schema_changes_no_verdict(schema in schemas(), instances in prop::collection::vec(values(), 8)) {
        let (plain, guarded) = (jsonschema::validator_for(&schema).unwrap(), compile(&schema).unwrap());
        for instance in instances {
            prop_assert_eq!(check(&guarded, &instance.to_string()).is_ok(), plain.is_valid(&instance), "{}", instance);
        }
    }
}
