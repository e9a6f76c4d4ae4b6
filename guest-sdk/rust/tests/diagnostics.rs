//! What the compiler says about each misuse. Refresh the expected text with `TRYBUILD=overwrite`.

#[test]
fn each_misuse_gets_its_message() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
